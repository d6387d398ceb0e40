"""Sizes as users and files spell them. The compiler and the base install both use it."""
