"""Does for dynamic numbers and lists what Python does for plain ones."""
