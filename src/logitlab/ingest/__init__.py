"""From users' files to typed columns."""
