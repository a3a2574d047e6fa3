"""Model files, and their migrations from released formats."""
