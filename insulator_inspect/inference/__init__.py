"""Inference backends, the ONNX detector and multi-scale detection."""
