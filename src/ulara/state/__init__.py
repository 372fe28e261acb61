"""The format of all that is stored: versioned sections, positions, and what to erase. No I/O."""
