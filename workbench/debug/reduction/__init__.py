"""Shrinking a failure for as long as it stays the same failure. The front ends propose, and the search decides."""
