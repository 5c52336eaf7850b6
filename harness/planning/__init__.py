"""From targets and options to the exact runs that they need."""
