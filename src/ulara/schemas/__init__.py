"""Messages, their encodings, limits and settings. Nothing here imports the rest of ulara."""
