"""Sizes past which input is refused. Each is far above real use."""

COLUMNS = 20_000
TERMS = 200_000  # columns of the encoded matrix
NUMERIC_TERMS = 20_000  # those of them that are stored densely
CLASSES = 200
COEFFICIENTS = 2_000_000  # terms times classes
POLYNOMIAL_DEGREE = 30
ROW_BYTES = 32_000_000  # one row of a text file
WORKBOOK_BYTES = 1_000_000_000  # unpacked; a sheet is read whole
WORKBOOK_CELLS = 100_000_000  # the rectangle that a sheet's cells span
UNPACKED_BYTES = 500_000_000  # a gzip file may unpack to more only within the ratio below
UNPACKED_RATIO = 500
