"""The manual's examples run, as do those of each release. Its links and reference are current."""

import gzip
import os
import re
import runpy
import subprocess
import sys
from itertools import islice, pairwise
from pathlib import Path
from unittest.mock import patch

import pytest
from markdown_it import MarkdownIt

import ulara
from ulara import Aggregator, Producer
from ulara.fusion import method, methods  # noqa: F401  The second fills the registry.
from ulara.kafka.topics import ensure_topics
from ulara.monitor.symptoms import SYMPTOMS
from ulara.replay.synthetic import hybrid_search
from ulara.schemas.codec import encode_json
from ulara.schemas.config import load_config

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIAL, REFERENCE = ROOT / "docs/tutorial.md", ROOT / "docs/reference"
# The tutorial runs as a whole, and tests/integrations runs the frameworks' page.
RUN_ELSEWHERE = {TUTORIAL, ROOT / "docs/how-to/frameworks.md"}
RELEASED = sorted(ROOT.glob("tests/manual_*.md"))
PAGES = [*(page for page in MANUAL if page not in RUN_ELSEWHERE), *RELEASED]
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
    with patch.dict(SYMPTOMS):
        exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)


@pytest.mark.usefixtures("deployment", "users_files")
@pytest.mark.parametrize("block", blocks("sh"))
def test_commands_succeed(block):
    lines = commands(block)
    if "saved.ulara" in block:
        lines.insert(0, "ulara replay search.jsonl --save-state saved.ulara")
    # The deployment's topics exist already.
    lines = [re.sub(r"--partitions \d+", "--partitions 1", line) for line in lines]
    if "--since" in block:
        with Producer(max_block=None) as producer:
            producer.publish("r-1", {"bm25": ["a"]})
        lines = [re.sub(r"--until \S+", "--until 2100-01-01", line) for line in lines]
    shell("\n".join(lines))


def shell(script):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        env=os.environ | {"PATH": path, "COLUMNS": "100"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    variables, printed = {}, ""
    for block in (token for token in parsed(TUTORIAL) if token.type == "fence"):
        if block.info == "text":
            # An excerpt leaves out what stands at a `…`, and its lines may be wrapped.
            excerpts = (" ".join(part.split()) for part in block.content.split("…"))
            pattern = ".*".join(map(re.escape, excerpts))
            assert re.fullmatch(pattern, " ".join(printed.split())), printed
            printed = ""
            continue
        assert not printed, "the tutorial does not show this output"
        if block.info == "sh":
            printed = shell(block.content)
        else:
            exec(block.content, variables)
            printed = capsys.readouterr().out
    assert not printed
    assert (tmp_path / "report.html").exists()


def test_the_tutorial_of_0_2_0_still_finds_the_broken_ranker():
    [program] = re.findall(r"```py\n(.*?)```", RELEASED[1].read_text("utf-8"), re.DOTALL)
    exec(program, variables := {})
    alerts = [(alert.kind, alert.ranker) for alert in variables["alerts"]]
    assert alerts == [("degraded", "dense"), ("recovered", "dense")]


def parsed(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def links(page):
    """The page's links and images within the repository, each as a path and an anchor."""
    for token in (child for block in parsed(page) for child in block.children or ()):
        target = token.attrs.get("href") or token.attrs.get("src")
        if target and "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    tokens = pairwise(parsed(page))
    headings = (text.content for before, text in tokens if before.type == "heading_open")
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert {path for path, _ in links(index)} == set(ROOT.glob("docs/**/*.md")) - {index}


def test_the_code_names_only_pages_that_exist():
    folders = ("src", "tests", "benchmarks", "examples")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    files += [*ROOT.glob("scripts/[a-z]*"), *ROOT.glob("*.yml"), ROOT / "Makefile"]
    text = " ".join(file.read_text("utf-8") for file in files)
    named = set(re.findall(r"docs/[\w/.-]+\.(?:md|json|png)", text))
    assert named
    assert not {path for path in named if not (ROOT / path).exists()}


def test_the_generated_reference_is_current():
    for name, text in runpy.run_path(str(ROOT / "scripts/write-reference"))["files"]().items():
        assert (REFERENCE / name).read_text("utf-8") == text, "run `make docs`"


def test_the_reference_names_all_that_is_public():
    text = " ".join(page.read_text("utf-8") for page in REFERENCE.glob("*.md"))
    calls = [name for name in dir(Aggregator) + dir(Producer) if not name.startswith("_")]
    names = [*ulara.__all__, *calls, *method.REGISTRY]
    assert not [name for name in names if not re.search(rf"[`.]{name}[`(]", text)]
