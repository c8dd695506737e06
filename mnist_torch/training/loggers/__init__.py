"""Console and TensorBoard output. Loggers receive events from the runner; the training loop does not import them."""
