"""Params, paths, and all that talks to DVC or git."""
