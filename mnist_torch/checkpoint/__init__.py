"""Model files: checkpoints, NumPy weights, bare state dicts and ONNX."""
