"""Training runs from start to end, and their folders and checkpoints."""
