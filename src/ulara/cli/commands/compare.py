"""`ulara compare`"""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from ulara.cli import message_source, options, sources
from ulara.cli.app import app
from ulara.cli.terminal import (
    note,
    plain,
    print_table,
    print_text,
    progress_bar,
    recording_notes,
    unwinding_on_sigterm,
)
from ulara.schemas.errors import SettingsError

if TYPE_CHECKING:
    from ulara.replay.compare import Report
    from ulara.schemas.config import Config

_Measure = partial(Option, rich_help_panel="Measuring")


@app.command()
@options.with_settings(*options.FUSING, *options.JUDGE, "kafka", "prefix")
def compare(
    settings: "Config",
    inputs: sources.Inputs = None,
    qrels: Annotated[Path | None, Option(help="Judgments, to measure quality with.")] = None,
    method: Annotated[
        list[str] | None,
        Option("--method", "-m", help="A method, such as rrf:k=20; may be repeated."),
    ] = None,
    baseline: Annotated[
        str | None,
        Option(help="The method that you run today.", show_default="the settings' method, or rrf"),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write a report: .html or .json.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON in place of tables.")] = False,
    queries: Annotated[
        Path | None, Option(help="The queries' texts, for the report: TSV or BEIR's JSON Lines.")
    ] = None,
    k: Annotated[
        int, _Measure("--k", "-k", min=1, help="The cut-off of nDCG, P and overlap.")
    ] = 10,
    relevance_level: Annotated[
        int, _Measure("--relevance-level", "-l", min=1, help="The lowest grade that is relevant.")
    ] = 1,
    drop_query_id: Annotated[
        bool, _Measure("--drop-query-id", help="Pass over a result whose id is its query's.")
    ] = False,
    trec_eval: Annotated[
        bool, _Measure("--trec-eval", help="Score the topics and the depth that trec_eval would.")
    ] = False,
    learn_first: sources.LearnFirst = False,
    fault: Annotated[
        Literal["random", "off-topic", "copies"] | None,
        Option(help="Break some rankers, to see what that would cost."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="The seed of --fault.")] = 0,
    column: sources.Column = None,
    grade: sources.Grade = None,
    order: sources.Order = None,
    from_topic: message_source.FromTopic = False,
    since: message_source.Since = None,
    until: message_source.Until = None,
    config: Path | None = None,
) -> None:
    """Set methods and single rankers side by side, and say whether to switch from yours."""
    from ulara.judge.judge import judge_of
    from ulara.replay import compare as comparing
    from ulara.replay.files import check_outputs
    from ulara.replay.inputs import read_qrels
    from ulara.replay.inputs.query_texts import read_query_texts
    from ulara.stores.atomic_file import atomic_file

    given = message_source.MessageSource(inputs, from_topic, since, until)
    if output and output.suffix.lower() not in (".html", ".json"):
        raise SettingsError(f"{output}: end the report's name in .html or .json")
    check_outputs({"--output": output}, [*given.files, qrels, queries, config])
    tables, bad_lines = sources.table_options(column, grade, order), sources.BadLines()
    if baseline:
        settings = _with_method(settings, baseline)
    reading = [f"--column={each}" for each in column or ()] + [f"--order={order}"] * bool(order)

    with unwinding_on_sigterm(), recording_notes() as notes, ExitStack() as stack:
        question = comparing.Question(
            method or (),
            read_qrels(qrels, tables) if qrels else {},
            k,
            learn_first,
            fault,
            seed,
            comparing.Measuring(relevance_level, drop_query_id, trec_eval),
            read_query_texts(queries) if queries else {},
            judge_of(settings),
            [*given.arguments(settings), *reading],
            ["--qrels", str(qrels), *(f"--grade={each}" for each in grade or ())],
        )
        write = stack.enter_context(atomic_file(output)) if output else None
        with progress_bar("Comparing") as on_progress:
            entries = given.entries(settings, on_progress, qrels, tables)
            report = comparing.compare(entries, settings, question, bad_lines)
        _note_doubts(report, settings, qrels)
        if queries and not report.topics.with_text:
            known = "".join(f", which has ids like {id_!r}" for id_ in [*question.query_texts][:1])
            note(f"no request's id is in {queries}{known}, so none of its texts is shown")
        if question.judge and fault:
            note("the judge was not asked, since the items of an injected fault have no texts")
        elif question.judge:
            note(question.judge.summary())
        bad_lines.note_total()
        files = {"judgments": qrels, "queries": queries, "settings": config}
        report.inputs = {"rankings": given.names(settings)}
        report.inputs |= {kind: [plain(path)] for kind, path in files.items() if path}
        report.notes = notes
        if write and output:
            write(_encoded(report, as_page=output.suffix.lower() == ".html"))

    if json:
        with atomic_file("-") as write:
            write(_encoded(report, as_page=False))
    else:
        _print(report)
    bad_lines.fail_if_any()


def _with_method(settings: "Config", method: str) -> "Config":
    """Return the settings with this method for every stream."""
    update = {"method": method}
    streams = {name: own.model_copy(update=update) for name, own in settings.streams.items()}
    return settings.model_copy(update={**update, "streams": streams})


def _encoded(report: "Report", *, as_page: bool) -> bytes:
    from ulara.schemas.codec import encode_json

    if not as_page:
        return encode_json(report) + b"\n"
    from ulara.replay.compare.page import page

    return page(report).encode()


def _note_doubts(report: "Report", settings: "Config", qrels: Path | None) -> None:
    """Say what was left out of the comparison, and what looks like a mistake in its inputs."""
    streams, topics = report.streams.values(), report.topics
    sources.note_outcomes(report.counts)
    sources.note_unused_weights(settings.fixed_weights, (each.rankers for each in streams))
    if topics.scored and not any(each.found_relevant for each in streams):
        note(f"no ranker returned a relevant item; check that {qrels} spells ids as they do")
    for count, what in (
        (topics.not_in_input, "judged topics that are not in the input"),
        (topics.without_relevant, "judged topics that have no relevant item"),
        (topics.unjudged_requests, "requests that have no judgments"),
    ):
        if count:
            note(f"{what}, and are not scored: {count}")


def _print(report: "Report") -> None:
    from ulara.replay.compare.tables import fault_notice, tables

    for name, stream in report.streams.items():
        named = f"{name}: " if len(report.streams) > 1 else ""
        for table in tables(stream, report.k):
            print_table(named + table.title, table.header, table.rows, table.note)
        if stream.fault:
            print_text(named + fault_notice(stream), "bold")
        for ranker, sentences in stream.faulty_rankers.items():
            print_text(f"{named}Ranker {ranker} may be broken. {' '.join(sentences)}")
        print_text(named + stream.decision.headline, "bold")
        for sentence in (stream.about_baseline, *stream.decision.reasons):
            print_text(sentence)
    if setup := report.setup:
        _print_block("Settings, for the file that --config names:", setup.toml)
        _print_block("Or in Python:", setup.python)
        for need in setup.needs:
            print_text(need)
        if setup.command:
            print_text(f"    {setup.command}")


def _print_block(title: str, text: str) -> None:
    print_text(title)
    for line in text.split("\n"):
        print_text(f"    {line}")
