"""Several MLPs."""
