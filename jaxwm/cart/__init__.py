"""The cart lab: does a learned model help an agent act? See docs/cart.md."""
