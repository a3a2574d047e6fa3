"""The fitted classifier, as its file holds it."""
