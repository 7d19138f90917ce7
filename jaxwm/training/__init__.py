"""One training loop, and the recipes, losses and optimisers that it is given."""
