"""Turn ONNX models into proven TensorRT engines."""
