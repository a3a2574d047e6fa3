"""A project's params and paths, as the stages see them."""
