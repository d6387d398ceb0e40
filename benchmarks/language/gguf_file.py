"""Writes a Llama checkpoint as llama.cpp's float32 model file."""

import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (it gives NumPy the bfloat16 of the checkpoint)
import numpy as np
from safetensors.numpy import load_file

from benchmarks.language.subject import repository_file


def write(path: Path) -> None:
    config = json.loads(repository_file("config.json").read_bytes())
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[gguf.MODEL_ARCH.LLAMA])
    _add_sizes(writer, config)
    _add_vocabulary(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_width = config["hidden_size"] // config["num_attention_heads"]
    for name, stored in load_file(repository_file("model.safetensors")).items():
        tensor = stored.astype(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = _pair_neighbours(tensor, head_width)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _pair_neighbours(weight: np.ndarray, head_width: int) -> np.ndarray:
    """transformers rotates row i of a head with row i + width/2, and llama.cpp with row i + 1."""
    halves = weight.reshape(-1, 2, head_width // 2, weight.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(weight.shape)


def _add_sizes(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_vocabulary(writer: gguf.GGUFWriter, config: dict) -> None:
    tokenizer = json.loads(repository_file("tokenizer.json").read_bytes())
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {entry["content"] for entry in tokenizer["added_tokens"]}
    vocabulary = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in vocabulary])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
