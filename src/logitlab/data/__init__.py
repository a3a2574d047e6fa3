"""The pipeline's table: its schema, rows, split and samples."""
