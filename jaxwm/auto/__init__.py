"""`auto`: choose the family, its history, its size and its length from the data."""
