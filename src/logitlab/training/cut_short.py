"""The termination reasons of a scikit-learn fit that reached the limit on its work."""

CUT_SHORT = "it was cut short to keep the run quick"  # so a difference from ours may be its own
CUT_SHORT_AHEAD = f"{CUT_SHORT}, but had already passed our fit on its rows"
