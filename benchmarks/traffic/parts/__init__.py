"""The parts of the benchmark. Each has a function `measure(run)`."""
