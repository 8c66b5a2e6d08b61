"""ONNX models as layer lists."""
