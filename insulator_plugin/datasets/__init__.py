"""Datasets: reading annotations, splits, augmentation and rendering. Importing this package does not import torch."""
