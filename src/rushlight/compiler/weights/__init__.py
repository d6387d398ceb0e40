"""How stored weights are made from a model's tensors: the recipe, packing and quantisation."""
