"""Text files, workbooks and Parquet, as blocks of cells."""
