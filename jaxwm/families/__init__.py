"""One folder per model family. The table of them is in `jaxwm.training.families`."""
