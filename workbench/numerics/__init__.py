"""What numbers are, and when two of them are the same up to rounding."""
