"""The pipeline as one call, with no project."""
