"""Search over what a model imagines."""
