"""Building a program by clicking, and the editor beneath it."""
