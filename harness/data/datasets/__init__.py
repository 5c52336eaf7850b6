"""The built-in datasets, one file each, and a user's manifest."""
