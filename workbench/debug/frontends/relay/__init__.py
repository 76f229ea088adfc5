"""Relay programs, and the logs that TVM prints of them."""
