"""Batches of lists, and the methods that fuse them. Nothing here does I/O."""
