"""The default method and the monitor on realistic traffic, each figure beside its bar."""
