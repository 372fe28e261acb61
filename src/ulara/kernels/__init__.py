"""Compiled loops that read lists and write fused rankings, with no Python object per id."""
