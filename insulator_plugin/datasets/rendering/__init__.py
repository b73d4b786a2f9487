"""Procedurally rendered strings on backgrounds cropped from training images."""
