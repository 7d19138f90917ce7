"""Prediction error: per-window scores, their summaries, and intervals."""
