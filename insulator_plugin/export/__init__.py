"""Tracing, verification, quantization and calibration of ONNX models."""
