"""ONNX Runtime's own operators for transformers."""
