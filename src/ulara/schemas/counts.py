"""Counts of what became of messages, which also keep a repeated warning from flooding the log."""

from collections import Counter


class OutcomeCounts(Counter[str]):
    """Counts by outcome, such as `requests` or `late_parts`."""

    def is_worth_logging(self, outcome: str, more: int = 1) -> bool:
        """Count more, and say whether that includes the first, the tenth, the hundredth and so on.

        >>> counts = OutcomeCounts()
        >>> [counts.is_worth_logging("dropped_items", more) for more in (1, 8, 5, 5)]
        [True, False, True, False]
        """
        before = self[outcome]
        self[outcome] = total = before + more
        return not before or len(str(total)) > len(str(before))
