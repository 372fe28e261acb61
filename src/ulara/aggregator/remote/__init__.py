"""`Aggregator(server=URL)`: fusing in process, with one `ulara serve` that learns for all."""
