"""What a method takes and gives: argument trees, declared shapes and the sizes that are valid."""
