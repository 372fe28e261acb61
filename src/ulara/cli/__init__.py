"""The `ulara` command. Commands are thin, and import what is heavy only when they run."""

from ulara.cli.app import main

__all__ = ["main"]
