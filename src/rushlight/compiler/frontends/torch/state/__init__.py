"""State whose shape changes, such as a hand-written key-value cache."""
