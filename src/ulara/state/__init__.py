"""The format of all that is stored: versioned sections, their migrations, and positions. No I/O."""
