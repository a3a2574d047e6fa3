"""Reading tables, column kinds, examples, splitting and encoding."""
