"""Narrow weights and text generation, beside llama.cpp, transformers and ONNX Runtime."""
