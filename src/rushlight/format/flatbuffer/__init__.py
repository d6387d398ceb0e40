"""FlatBuffers, in which the container's index and the program are written."""
