"""Real retrievers on `hybrid-traffic`, under faults and harmless changes."""
