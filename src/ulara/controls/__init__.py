"""An operator's overrides: how they change weights, and how copies of them merge. No I/O."""
