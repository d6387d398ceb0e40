"""From PyTorch to graphs. No other part of the compiler imports PyTorch."""
