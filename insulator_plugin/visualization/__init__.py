"""Drawn boxes, plots, heatmaps and the dataset report."""
