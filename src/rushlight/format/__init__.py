"""What is on disk: the FlatTensor container, the program schema and the opcode table."""
