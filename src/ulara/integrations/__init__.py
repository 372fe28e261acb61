"""Drop-in replacements for the rank fusion of other frameworks. Each needs its own extra."""
