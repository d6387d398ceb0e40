"""Rewrites the source of a function so that an interpreter runs its statements."""
