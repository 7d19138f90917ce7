"""Model families, all behind `base.WorldModel`."""
