"""Parsing requests' MessagePack into flat arrays, and finding those that are unusable."""
