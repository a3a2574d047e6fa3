"""The ways to minimise the objective."""
