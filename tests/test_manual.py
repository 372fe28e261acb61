"""The examples in the README and the manual run as they stand, and so do those of 0.1.0."""

import gzip
import os
import re
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest

from ulara import Producer
from ulara.fusion import method, methods  # noqa: F401  The second fills the registry.
from ulara.kafka.topics import ensure_topics
from ulara.monitor import detector, monitor
from ulara.replay.synthetic import hybrid_search
from ulara.schemas.codec import encode_json
from ulara.schemas.config import load_config

ROOT = Path(__file__).parents[1]
# The code on these two pages needs a setting, which tests/services and tests/integrations give it.
RUN_ELSEWHERE = {ROOT / "docs/development.md", ROOT / "docs/integrations.md"}
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - RUN_ELSEWHERE)]
PAGES += [ROOT / "tests/manual_0_1_0.md"]
# These never end, or need what only a running deployment has. Their own tests start them.
NOT_ONE_OFF = re.compile(
    r"ulara (serve|demo|learn|fuse|dead-letters resend|review *(#|$))|DATA_FOLDER"
)


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    names = {}
    for page in PAGES:
        for number, block in enumerate(pattern.findall(page.read_text("utf-8"))):
            # An example that is still in the manual as it was released runs only once.
            if language == "python" or commands(block):
                names.setdefault(block, f"{page.stem}-{number}")
    return [pytest.param(block, id=name) for block, name in names.items()]


def commands(block):
    lines = (line for line in block.splitlines() if re.search(r"(^|\| )ulara ", line))
    return [line for line in lines if not NOT_ONE_OFF.search(line)]


@pytest.fixture
def deployment(services, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in (services.environment | {"ULARA_PREFIX": prefix}).items():
        monkeypatch.setenv(name, value)
    ensure_topics(load_config(), 1)


@pytest.fixture
def users_files(tmp_path):
    """Every file that an example names, from one synthetic stream."""
    searches = list(islice(hybrid_search(), 12))
    lines, qrels = [], []
    (tmp_path / "runs").mkdir()
    for number, search in enumerate(searches):
        message, topic = search.message, search.message.request_id
        message.time = 1e9 + number / 100
        lines += [message, {"request_id": topic, "judgments": search.judgments}]
        qrels += [f"{topic} 0 {item} {grade}\n" for item, grade in search.judgments.items()]
        for ranking in message.rankings:
            with (tmp_path / "runs" / f"{ranking.ranker}.run").open("a") as run:
                ranked = enumerate(ranking.items, 1)
                run.writelines(f"{topic} Q0 {item} {rank} {-rank} x\n" for rank, item in ranked)
    log = b"".join(encode_json(line) + b"\n" for line in lines)
    for name in ("search", "searches", "monday", "tuesday", "last-week"):
        (tmp_path / f"{name}.jsonl").write_bytes(log)
    (tmp_path / "search.jsonl.gz").write_bytes(gzip.compress(log))
    (tmp_path / "qrels.txt").write_text("".join(qrels))


@pytest.mark.usefixtures("deployment")
@pytest.mark.parametrize("code", blocks("python"))
def test_python_prints_what_it_says(code, capsys, monkeypatch):
    monkeypatch.setattr(method, "REGISTRY", dict(method.REGISTRY))
    monkeypatch.setattr(monitor, "DETECTORS", dict(monitor.DETECTORS))
    monkeypatch.setattr(detector, "DETECTORS", monitor.DETECTORS)
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)


@pytest.mark.usefixtures("deployment", "users_files")
@pytest.mark.parametrize("block", blocks("sh"))
def test_commands_succeed(block):
    lines = commands(block)
    if "saved.ulara" in block:
        lines.insert(0, "ulara replay search.jsonl --save-state saved.ulara")
    if "--since" in block:
        with Producer(max_block=None) as producer:
            producer.publish("r-1", {"bm25": ["a"]})
        lines = [re.sub(r"--until \S+", "--until 2100-01-01", line) for line in lines]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", "\n".join(lines)],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
