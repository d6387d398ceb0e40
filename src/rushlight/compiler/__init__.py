"""The compiler: from a model's methods to a program. docs/architecture.md has its stages."""
