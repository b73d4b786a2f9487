"""Detections, box operations, inspection results and class roles."""
