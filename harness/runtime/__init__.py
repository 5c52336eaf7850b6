"""The machine that torch runs on: its devices, their precision, and files of tensors."""
