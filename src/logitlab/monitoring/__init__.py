"""Judging models on rows and columns that their training never read."""
