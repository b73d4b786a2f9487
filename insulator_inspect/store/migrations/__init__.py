"""Reads the files that earlier releases stored in a report directory. Nothing else in the package does."""
