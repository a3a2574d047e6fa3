"""Making a project from logitlab's own files, and bringing it up to date."""
