"""The published MLP."""
