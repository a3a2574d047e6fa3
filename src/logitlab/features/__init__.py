"""From columns to the terms of the design matrix."""
