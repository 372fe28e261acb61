"""Writes this folder's fixtures with release 0.2.0. They are never written by a later release.

From the repository's root, with that release checked out in OLD:

    PYTHONPATH=OLD/src scripts/with-services .venv/bin/python -m tests.state.release_0_2_0.write
"""

import gzip
import json
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import msgpack

from tests.state.release_0_1_0 import write as servers
from tests.state.release_0_1_0.scenario import PARTITIONS, SETTINGS, request, submit
from tests.state.release_0_2_0 import scenario
from ulara import Aggregator

FOLDER = Path(__file__).parent


def keep(name, content):
    (FOLDER / name).write_bytes(gzip.compress(content, mtime=0))


def write_state_files(folder):
    path = Path(folder, "state")
    with Aggregator(state=path, **SETTINGS) as aggregator:
        submit(aggregator, scenario.before_controls())
        time.sleep(servers.HISTORY_STEP_SECONDS)
        scenario.set_controls(aggregator)
        submit(aggregator, scenario.after_controls())
    keep("state.gz", path.read_bytes())
    keep("damaged.gz", damaged(shutil.copy(path, Path(folder, "damaged"))))
    with Aggregator(state=path, **SETTINGS) as aggregator:
        stored = scenario.observe(aggregator) | {"counts": aggregator.counts()}
        submit(aggregator, scenario.after_upgrade())
        later = scenario.observe(aggregator) | {"counts": aggregator.counts()}
    return {"stored": stored, "later": later}


def damaged(path):
    """The file as it is saved after Ctrl-C comes while a new stream's rankers get their slots."""
    interrupt = patch("ulara.monitor.detectors.copies.Copies.resize", side_effect=KeyboardInterrupt)
    with suppress(KeyboardInterrupt), Aggregator(state=path, **SETTINGS) as aggregator:
        submit(aggregator, [request("interrupted", 0)])
        message = request("interrupted", 1)
        message["rankings"][0]["ranker"] = "newcomer"
        with interrupt:
            submit(aggregator, [message])
    return path.read_bytes()


def write_deployment():
    servers.ulara("init", "--partitions", PARTITIONS)
    servers.publish_and_learn(scenario.before_controls())
    with servers.connected() as aggregator:
        scenario.set_controls(aggregator)
    servers.publish_and_learn(scenario.after_controls())
    servers.ulara("fuse", "--until-end")
    with servers.connected() as aggregator:
        stored = scenario.observe(aggregator)
    held = {
        "topic_id": servers.topic_id(),
        "redis": servers.redis_keys(),
        "checkpoints": [servers.records("checkpoints", partition) for partition in (0, 1)],
        "fuser_offsets": servers.fuser_offsets(),
    }
    keep("servers.msgpack.gz", msgpack.packb(held))

    before = servers.fused_items()
    servers.publish_and_learn(scenario.after_upgrade())
    servers.ulara("fuse", "--until-end", "--method", "rrf")
    with servers.connected() as aggregator:
        later = scenario.observe(aggregator)
    fused = {name: items for name, items in servers.fused_items().items() if name not in before}
    return {"stored": stored, "later": later, "fused": fused}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        reported = {"file": write_state_files(temporary), "servers": write_deployment()}
    (FOLDER / "reported.json").write_text(json.dumps(reported, indent=1, sort_keys=True) + "\n")
