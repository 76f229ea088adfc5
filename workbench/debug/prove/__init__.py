"""Proving that a step keeps the results, without running it and without calling any pass."""
