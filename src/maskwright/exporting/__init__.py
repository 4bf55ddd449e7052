"""A model as an ONNX graph, in fp32 or int8, and how well that agrees with the model."""
