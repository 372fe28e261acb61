"""Deleting the pieces of state to which nothing points.

A worker that dies between writing state and pointing to it leaves pieces that compaction would keep
for ever, with any queries in them.
"""

import re
import time
from contextlib import closing

from ulara.kafka.changelog import Changelog
from ulara.kafka.checkpoint_backups import Backups
from ulara.kafka.commits import read_copies
from ulara.kafka.control_backups import read_control_copies
from ulara.kafka.reader import PartitionReader, sharing_connections

LEAST_AGE_SECONDS = 3600
"""A pointer follows its pieces within seconds, so nothing this old will gain one."""
_READING_SECONDS = 5
_PIECE = re.compile(rb"([0-9a-f]{16}):\d+")


def delete_orphans(changelog: Changelog) -> int:
    """Write a tombstone for each old piece that is not in use, and return their number."""
    config, old = changelog.cluster.config, dict[bytes, int]()
    with sharing_connections():
        for partition in changelog.cluster.online("checkpoints"):
            old |= dict.fromkeys(_old_pieces(changelog, partition), partition)
        if not old:
            return 0
        (backups := Backups(config)).scan()
        pointers = [each.pointer for each in read_copies(changelog).values()]
        pointers += [*backups.pointers, *(each.pointer for each in read_control_copies(config))]
    in_use = {pointer.name.encode() for pointer in pointers if pointer}
    orphans = [key for key in old if key.partition(b":")[0] not in in_use]
    for key in orphans:
        changelog.delete(key, old[key])
    changelog.writer.confirm()
    return len(orphans)


def _old_pieces(changelog: Changelog, partition: int) -> set[bytes]:
    """Only the old part is read, which compaction has made small."""
    keys, deadline = set(), time.monotonic() + _READING_SECONDS
    with closing(PartitionReader(changelog.cluster.config, "checkpoints", partition)) as reader:
        for record in reader.records(stop=reader.offset_at(time.time() - LEAST_AGE_SECONDS)):
            if _PIECE.fullmatch(key := record.key() or b""):
                keys.add(key) if record.value() else keys.discard(key)
            if time.monotonic() > deadline:
                break
    return keys
