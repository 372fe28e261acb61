"""Weight learners, the sums that they keep, and eviction of unused names. No I/O."""
