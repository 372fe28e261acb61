"""From decoded messages to whole requests: joins, de-duplication and URL identity. No I/O."""
