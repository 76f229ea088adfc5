"""Scripts that import nothing of ours. A worker process runs them, and a saved `repro.py` holds their text."""
