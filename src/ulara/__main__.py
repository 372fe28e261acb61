"""`python -m ulara`."""

from ulara.cli import main

main()
