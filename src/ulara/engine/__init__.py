"""Joining, learning and fusing as plain objects. Workers, replay and `Aggregator` drive them."""
