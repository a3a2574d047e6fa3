"""Calling git and DVC."""
