"""The vocabulary of declarations: frozen data that says what to train, on what, and what to show."""
