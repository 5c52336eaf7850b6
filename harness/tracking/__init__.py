"""MLflow: the mirror of the run folders, and its pages."""
