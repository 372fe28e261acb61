"""Where state is kept: a file, or Redis."""
