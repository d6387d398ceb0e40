"""Complex tensors: the rules that build them, and their splitting into pairs of real ones."""
