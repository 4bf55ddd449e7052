"""What runs a model: PyTorch, or ONNX Runtime for an exported one."""
