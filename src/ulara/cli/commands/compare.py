"""`ulara compare`"""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from ulara.cli import message_source, options, sources
from ulara.cli.app import app
from ulara.cli.terminal import note, plain, print_table, progress_bar, unwinding_on_sigterm
from ulara.schemas.errors import SettingsError

if TYPE_CHECKING:
    from ulara.schemas.config import Config


@app.command()
@options.with_settings(*options.FUSING, "kafka", "prefix")
def compare(
    settings: "Config",
    inputs: sources.Inputs = None,
    qrels: Annotated[Path | None, Option(help="Judgments, to measure quality with.")] = None,
    method: Annotated[
        list[str] | None,
        Option("--method", "-m", help="A method, such as rrf:k=20; may be repeated."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write a report: .html or .json.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON in place of tables.")] = False,
    k: Annotated[int, Option("--k", "-k", min=1, help="The cut-off of nDCG, P and overlap.")] = 10,
    learn_first: sources.LearnFirst = False,
    fault: Annotated[
        Literal["random", "off-topic", "copies"] | None,
        Option(help="Break some rankers, to see what that would cost."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Decides which rankers break, and how.")] = 0,
    from_topic: message_source.FromTopic = False,
    since: message_source.Since = None,
    until: message_source.Until = None,
    config: Path | None = None,
) -> None:
    """Set methods and single rankers side by side, with or without judgments."""
    from ulara.replay import compare as comparing
    from ulara.replay.compare.tables import tables, verdict
    from ulara.replay.files import check_outputs
    from ulara.replay.inputs import read_qrels
    from ulara.schemas.codec import encode_json
    from ulara.stores.atomic_file import atomic_file

    given = message_source.Reading(inputs, from_topic, since, until)
    if output and output.suffix.lower() not in (".html", ".json"):
        raise SettingsError(f"{output}: end the report's name in .html or .json")
    check_outputs({"--output": output}, [*given.files, qrels, config])
    judgments = read_qrels(qrels) if qrels else {}
    question = comparing.Question(method or (), judgments, k, learn_first, fault, seed)
    bad_lines = sources.BadLines()

    with unwinding_on_sigterm(), ExitStack() as stack:
        write = stack.enter_context(atomic_file(output)) if output else None
        entries = given.entries(settings, stack.enter_context(progress_bar("Comparing")), qrels)
        report = comparing.compare(entries, settings, question, bad_lines)
        if write and output and output.suffix.lower() == ".html":
            from ulara.replay.compare.page import page

            write(page(report).encode())
        elif write:
            write(encode_json(report) + b"\n")

    if json:
        with atomic_file("-") as write:
            write(encode_json(report) + b"\n")
    else:
        for name, stream in report.streams.items():
            named = f"{name}: " if len(report.streams) > 1 else ""
            for table in tables(stream, k):
                print_table(named + table.title, table.header, table.rows, table.note)
            print(plain(named + verdict(stream)))
    sources.note_outcomes(report.counts)
    streams = report.streams.values()
    sources.note_unused_weights(settings.fixed_weights, (each.rankers for each in streams))
    scored = [ranker.quality for each in streams for ranker in each.rankers.values()]
    if judgments and not any(quality and quality.means["recall"] for quality in scored):
        note(f"no ranker returned a relevant item; check that {qrels} spells ids as they do")
    relevant = sum(max(grades.values()) > 0 for grades in judgments.values())
    if (absent := relevant - sum(each.judged_queries for each in streams)) > 0:
        note(f"judged topics that are not in the input, and are not scored: {absent}")
    bad_lines.fail_if_any()
