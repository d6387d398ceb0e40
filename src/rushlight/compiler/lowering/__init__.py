"""Builds operators from graph nodes, with ATen's names and meanings, for any frontend."""
