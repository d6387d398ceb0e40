"""Times a compiled model and its steps, for `rushlight bench` and `rushlight profile`."""
