"""World models on JAX: learn `(state, action) -> next state`, and measure how far it holds.

Importing this package imports nothing else, so the torch side of `bridge` can use it without JAX.
"""
