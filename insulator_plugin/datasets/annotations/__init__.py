"""Reads every annotation format into one structure, and writes it back."""
