"""One package a method: its switches and recipe in `__init__`, which imports no torch, and its network beside."""
