"""One module for each `logitlab` command."""
