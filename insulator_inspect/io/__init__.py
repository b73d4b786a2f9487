"""Readers for images, videos, capture metadata and tower lists."""
