"""Experiments: two methods share each page, and clicks say which is better. There is no I/O."""
