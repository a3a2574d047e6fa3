"""What every layer shares: errors, settings, limits, safe writing and progress."""
