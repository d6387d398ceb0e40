"""A compiled program: its methods, signatures and bytecode, and the interface of kernels."""
