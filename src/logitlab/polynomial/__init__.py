"""Least-squares polynomials in one variable."""
