"""Readers of layer lists: delimited text, oneDNN descriptors and ONNX models."""
