"""From targets to a plan, and from a plan to finished runs, here or on Slurm."""
