"""The default solver: quasi-Newton steps from a subsampled Hessian."""
