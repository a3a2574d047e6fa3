"""Running a grid of experiments, and ranking them."""
