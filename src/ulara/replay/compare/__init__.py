"""Methods and single rankers side by side, on one log."""

from ulara.replay.compare.comparison import Question, compare
from ulara.replay.compare.report import Measuring, Report

__all__ = ["Measuring", "Question", "Report", "compare"]
