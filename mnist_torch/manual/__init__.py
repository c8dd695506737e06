"""Manually derived gradients, in NumPy. docs/derivation.md and docs/layers.md explain each formula.

Start with network.py and jacobians.py: softmax regression and sigmoid networks. backpropagation.py chains any layers.
"""
