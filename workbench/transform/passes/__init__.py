"""The built-in passes, one to a file. The catalogue finds them here, so a new one needs no other change."""
