"""Carries out a plan: tasks, the workers and queues that do them, and the MLflow mirror."""
