"""What labels gain, always on topics that gave none."""
