"""Passes from graph to graph. None of them reads the value of a weight."""
