"""Code that needs only torch and NumPy, since it is also copied into `repro.py`."""
