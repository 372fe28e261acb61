"""Batches of lists, the ways to fuse them, and what is learned from them. No I/O."""
