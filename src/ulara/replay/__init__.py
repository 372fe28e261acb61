"""Working from files: reading logs and runs, evaluating, breaking rankers, writing results."""
