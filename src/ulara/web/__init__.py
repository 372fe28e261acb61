"""The HTTP API and the dashboard, over an `Aggregator`."""
