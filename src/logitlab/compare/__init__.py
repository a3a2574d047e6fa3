"""Whether a change between two runs is real or noise."""
