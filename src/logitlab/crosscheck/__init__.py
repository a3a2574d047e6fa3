"""The independent fits of `train_sklearn`."""
