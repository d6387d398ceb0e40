"""Gets an exported program from a module, a TorchScript module or a file."""
