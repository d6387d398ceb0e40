"""Loading and calling compiled models, with NumPy as the only dependency."""
