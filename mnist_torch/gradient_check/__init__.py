"""Compare autograd with NumPy gradients: those of the derivation in `manual`, and those of a user's function."""
