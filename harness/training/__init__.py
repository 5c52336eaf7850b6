"""Training one run: the step, its tuning for a GPU, the loop around it, and checkpoints."""
