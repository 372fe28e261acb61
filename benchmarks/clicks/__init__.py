"""What clicks earn. All the visitors are simulated, except in `real`."""
