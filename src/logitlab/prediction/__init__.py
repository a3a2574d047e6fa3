"""Scoring new rows with a stored model."""
