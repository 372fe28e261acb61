"""One module for each command, or family of commands. Importing one adds it to the app."""
