"""What every package shares: errors, settings, limits, seeded draws, safe writing and progress."""
