"""From a model to features, and from features to scores."""
