"""`ulara review`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ulara.cli import options, sources
from ulara.cli.app import app
from ulara.cli.terminal import note, print_table, progress_bar
from ulara.schemas.errors import InputError, SettingsError

if TYPE_CHECKING:
    from ulara.engine.local import LocalEngine
    from ulara.feedback.review import Suspect
    from ulara.replay.inputs import TableOptions
    from ulara.schemas.config import Config

_HEADER = ("request", "item", "grade", "looks", "doubt", "score", "against", "place", "returned")
_LEGEND = (
    "score: the mean decision score of the judgment's pairs. against: its pairs that the rankers "
    "contradict. place: among the request's judged items. returned: by how many rankers."
)


@app.command()
@options.with_settings("identity", "redis", "prefix")
def review(
    settings: "Config",
    inputs: sources.Inputs = None,
    qrels: Annotated[Path | None, Option(help="Judgments on the requests of INPUT.")] = None,
    state: Annotated[
        Path | None, Option(help="A state that replay or an Aggregator saved.")
    ] = None,
    stream: Annotated[str | None, Option(help="Only this stream.", show_default="all")] = None,
    top: Annotated[int, Option(min=1, help="How many judgments to list.")] = 50,
    output: Annotated[
        Path | None, Option("--output", "-o", "--csv", help="Write CSV here; - is stdout.")
    ] = None,
    column: sources.Column = None,
    grade: sources.Grade = None,
    order: sources.Order = None,
    config: Path | None = None,
) -> None:
    """List the judgments that are most likely to be wrong, with the evidence.

    With no INPUT and no --state, they are those of the live deployment.
    """
    from ulara.feedback.review import REVERSED, as_csv, most_doubtful
    from ulara.feedback.review import review as review_of
    from ulara.replay.files import check_outputs
    from ulara.stores.atomic_file import atomic_file

    if qrels and not inputs:
        raise SettingsError("--qrels needs INPUT: the runs or the log that it judges")
    check_outputs({"--output": output}, [*(inputs or ()), qrels, state, config])
    bad_lines = sources.BadLines()
    if inputs or state:
        tables = sources.table_options(column, grade, order)
        engine = _learned(settings, inputs, qrels, tables, state, bad_lines)
    elif settings.redis is None:
        raise SettingsError("give INPUT or --state, or --redis for the live deployment's labels")
    else:
        from ulara.worker.state_commands import live_engine

        engine = live_engine(settings, [stream] if stream else [])
        engine.refit()
    fits, labelled = engine.planner.fits, engine.partition.labels.training_set
    judged = {
        name: [each for each in labelled.examples(name) if each.source == "judgments"]
        for name in fits
        if stream in (None, name)
    }
    if not (requests := sum(map(len, judged.values()))):
        raise InputError(
            f"no request{f' of stream {stream!r}' if stream else ''} has judgments on its items; "
            "they come as feedback in a log, or from --qrels with request ids as topics"
        )
    reviews = {name: review_of(name, own, fits[name], top) for name, own in judged.items()}
    found = most_doubtful((one for each in reviews.values() for one in each.suspects), top)
    for name in (name for name, each in reviews.items() if each.looks_reversed):
        note(f"stream {name!r}: {REVERSED}")
    if output:
        with atomic_file(output) as write:
            write(as_csv(found).encode())
    elif not found:
        note("no judgment looks wrong")
    else:
        rows = [_row(each, with_stream=len(judged) > 1) for each in found]
        print_table("The most doubtful judgments", _HEADER, rows, _LEGEND)
    note(f"judged requests reviewed, the newest that are kept: {requests}")
    bad_lines.fail_if_any()


def _learned(
    settings: "Config",
    inputs: list[Path] | None,
    qrels: Path | None,
    tables: "TableOptions",
    state: Path | None,
    bad_lines: sources.BadLines,
) -> "LocalEngine":
    from ulara.replay.inputs import read_messages, read_qrels
    from ulara.replay.replayer import Replayer

    engine = sources.engine_from(settings, state)
    counts = engine.partition.intake.counts
    earlier = counts.copy()
    if inputs:
        judgments = read_qrels(qrels, tables) if qrels else None
        replayer = Replayer(settings, engine, qrels=judgments, on_bad_line=bad_lines)
        with progress_bar("Reading") as on_progress:
            entries = read_messages(inputs, settings, on_progress, qrels=qrels, options=tables)
            for _ in replayer.requests(entries):
                pass
    engine.refit()
    sources.note_outcomes(counts - earlier)
    return engine


def _row(each: "Suspect", *, with_stream: bool) -> list[str]:
    return [
        f"{each.stream}: {each.request_id}" if with_stream else each.request_id,
        each.item,
        f"{each.grade:g}",
        each.looks,
        f"{each.doubt:.2f}",
        f"{each.decision_score:+.2f}",
        f"{each.contradicted}/{each.pairs}",
        f"{each.place}/{each.judged}",
        f"{each.returned_by}/{each.rankers}",
    ]
