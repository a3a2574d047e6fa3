"""From training rows to our classifier."""
