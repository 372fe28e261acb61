"""The ways in which the same traffic reaches the product."""
