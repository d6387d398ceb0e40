"""From loop IR, through LLVM, to one linked image of machine code for each target."""
