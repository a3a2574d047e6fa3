"""Sizes past which input is refused. Each is far above real use."""

COLUMNS = 20_000
TERMS = 200_000  # columns of the encoded matrix
NUMERIC_TERMS = 20_000  # those of them that are stored densely
CLASSES = 200
COEFFICIENTS = 2_000_000  # terms times classes
POLYNOMIAL_DEGREE = 30
