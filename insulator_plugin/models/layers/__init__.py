"""Attention modules and activations."""
