"""Trained exports, as package data. `bridge.pretrained(name)` gives their paths."""
