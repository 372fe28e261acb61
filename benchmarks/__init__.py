"""Measurements of quality and speed. Each module or package here runs with `python -m`."""
