"""Converting JSON to MessagePack and back, so that the other kernels need only one format.

msgspec would make a Python object for each id and score, which costs more than fusing them. These
kernels decline whatever is malformed or rare, and msgspec then does the work or names the error.
"""
