"""Planning over events, which are found in play data with no knowledge of the task."""
