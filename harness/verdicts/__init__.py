"""Scores and declarations in, frozen verdicts out. Nothing here reads a file or words a page."""
