"""Metrics: matching, AP, score thresholds, bootstrap intervals and model complexity."""
