"""Trajectories, what their columns mean, and where they come from."""
