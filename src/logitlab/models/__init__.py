"""Fitted models, their file format, selection, inference and the estimators."""
