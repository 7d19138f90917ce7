"""The object-centred model."""
