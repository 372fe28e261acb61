"""What visitors prefer for each frequent query, and the order that follows. There is no I/O."""
