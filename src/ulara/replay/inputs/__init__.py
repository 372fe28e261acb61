"""Reading logs, runs, tables and judgments as users have them."""

from ulara.replay.inputs.entries import BadLine, Entry, Place
from ulara.replay.inputs.messages import read_messages
from ulara.replay.inputs.qrels import read_qrels
from ulara.replay.inputs.table_options import TableOptions

__all__ = ["BadLine", "Entry", "Place", "TableOptions", "read_messages", "read_qrels"]
