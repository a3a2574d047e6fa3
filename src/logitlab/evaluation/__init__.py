"""Metrics, intervals, thresholds, checks and the paired comparison."""
