"""Masks of the person in each image, for methods that train on silhouettes."""
