"""What each column holds, and its conversion."""
