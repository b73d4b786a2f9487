"""Towers by position, and assignment between two sets. Nothing here reads or writes a file."""
