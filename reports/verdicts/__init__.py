"""The rules that turn scores into verdicts."""
