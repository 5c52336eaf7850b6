"""What every layer needs, and which knows nothing of re-identification."""
