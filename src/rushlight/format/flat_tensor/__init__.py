"""The FlatTensor container, which `.ptd` and `.rush` files both are."""
