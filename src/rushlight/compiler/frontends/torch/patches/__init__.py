"""Changes PyTorch for the compiling thread alone. `table` lists every patch."""
