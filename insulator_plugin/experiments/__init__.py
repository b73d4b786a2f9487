"""Comparison tables: their rows, and how they are trained, summarized over seeds and formatted."""
