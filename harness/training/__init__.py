"""Training one run: the step, its compiling for a GPU, the loop around it, and checkpoints."""
