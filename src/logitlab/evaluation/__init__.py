"""Metrics, intervals, thresholds and checks."""
