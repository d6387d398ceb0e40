"""What a file and a dump say about a program: source lines, costs and the memory plan."""
