"""A stored classifier as SQL, or as a Python module that stands alone."""
