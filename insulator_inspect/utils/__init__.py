"""Errors, atomic writes and locks, letterboxing and parallel maps."""
