"""Detections, inspection results, defects, towers and class roles."""
