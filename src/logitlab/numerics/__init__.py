"""Objective, solvers, least squares and separation: arrays in, arrays out, no files."""
