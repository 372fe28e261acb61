"""`ulara replay`"""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ulara.cli import message_source, options, sources
from ulara.cli.app import app
from ulara.cli.terminal import note, progress_bar, unwinding_on_sigterm

if TYPE_CHECKING:
    from ulara.schemas.config import Config
    from ulara.schemas.messages import Alert

_STANDARD_OUTPUT = Path("-")
_MOST_NAMED = 5


@app.command()
@options.with_settings("method", "explain", *options.FUSING, *options.JUDGE, *options.SERVERS)
def replay(
    settings: "Config",
    inputs: sources.Inputs = None,
    output: Annotated[
        Path, Option("--output", "-o", help="A .jsonl file, or .run for TREC; - is stdout.")
    ] = _STANDARD_OUTPUT,
    learn_first: sources.LearnFirst = False,
    weights: Annotated[Path | None, Option(help="Write the final weights here, as JSON.")] = None,
    alerts: Annotated[Path | None, Option(help="Write alerts here, as JSON Lines.")] = None,
    qrels: Annotated[
        Path | None, Option(help="Judgments, given as feedback after each request.")
    ] = None,
    save_state: Annotated[
        Path | None, Option(help="Save all state here at the end, with open joins left open.")
    ] = None,
    resume: Annotated[Path | None, Option(help="Go on from a saved state.")] = None,
    seed_live: Annotated[
        bool,
        Option("--seed-live", help="Replace the live weights of the log's streams with these."),
    ] = False,
    column: sources.Column = None,
    grade: sources.Grade = None,
    order: sources.Order = None,
    from_topic: message_source.FromTopic = False,
    since: message_source.Since = None,
    until: message_source.Until = None,
    config: Path | None = None,
) -> None:
    """Fuse each request of a log or of runs, and then learn from it."""
    from ulara.judge.judge import judge_of
    from ulara.replay.files import check_outputs
    from ulara.replay.inputs import read_qrels
    from ulara.replay.outputs import open_output
    from ulara.replay.replayer import Replayer
    from ulara.schemas.codec import encode_json
    from ulara.schemas.decoder import Decoder
    from ulara.stores.atomic_file import atomic_file

    given = message_source.MessageSource(inputs, from_topic, since, until)
    tables = sources.table_options(column, grade, order)
    results = {"--output": output, "--weights": weights, "--alerts": alerts}
    check_outputs(results | {"--save-state": save_state}, [*given.files, qrels, config])
    check_outputs(results, [resume])
    if seed_live:
        from ulara.kafka.clients import check_kafka
        from ulara.stores.redis_client import check_redis

        # A server that is not there should not cost a whole replay first.
        check_redis(settings).close()
        check_kafka(settings)
    engine = sources.engine_from(settings, resume)
    intake, bad_lines = engine.partition.intake, sources.BadLines()
    earlier, faults, judge = intake.counts.copy(), _Faults(), judge_of(settings)

    with unwinding_on_sigterm(), ExitStack() as stack:
        # The state is replaced last, so a failure never leaves it ahead of the output.
        write_state, write_weights, write_alert = (
            stack.enter_context(atomic_file(path, is_private=path is not weights))
            if path
            else lambda _: None
            for path in (save_state, weights, alerts)
        )
        write = stack.enter_context(open_output(output))
        shares_terminal = output == _STANDARD_OUTPUT and sys.stdout.isatty()
        on_progress = stack.enter_context(progress_bar("Replaying", shown=not shares_terminal))
        replayer = Replayer(
            settings,
            engine,
            qrels=read_qrels(qrels, tables) if qrels else None,
            judge=judge,
            on_alert=(lambda one: write_alert(encode_json(one) + b"\n")) if alerts else faults.add,
            on_bad_line=bad_lines,
        )
        entries = given.entries(
            settings, on_progress, qrels, tables, Decoder(settings, opens=False)
        )
        for fused in replayer.fused(entries, learn_first=learn_first, close_joins=not save_state):
            write(fused)
        if intake.counts == earlier and not intake.open_joins:
            # With no usable line at all, earlier results are worth more than empty ones.
            bad_lines.fail_if_any()
        if save_state:
            write_state(engine.save())
        if weights:
            # This refit follows the save, so a resumed log refits where an unbroken one would.
            engine.refit()
            write_weights(encode_json(engine.weights()) + b"\n")

    counts = intake.counts - earlier
    sources.note_outcomes(counts)
    if not counts["requests"]:
        hint = "; feedback is never fused, even if it has rankings" if counts["feedback"] else ""
        note(f"there was no request to fuse{hint}")
    streams = engine.partition.learner.streams.values()
    sources.note_unused_weights(settings.fixed_weights, (each.slots for each in streams))
    if intake.open_joins:
        note(f"split requests left open in {save_state}: {intake.open_joins}")
    if qrels and not replayer.judged_requests:
        note(f"no request's id is a topic of {qrels}, so no judgment was used")
    if learn_first and replayer.judged_requests:
        note(f"these rankings have learned from {qrels}, so do not score them with it")
    if judge:
        note(judge.summary())
    faults.note()
    if seed_live:
        from ulara.worker.state_commands import import_streams

        seeded = import_streams(settings, engine.save(), "the input")
        note(f"seeded the live weights of {', '.join(seeded)}")
    bad_lines.fail_if_any()


class _Faults:
    """Summarises the alerts when no file is given for them, so that the user still hears."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, ...], Alert] = {}

    def add(self, alert: "Alert") -> None:
        from ulara.monitor.kinds import NEAR_COPY
        from ulara.schemas.messages import RECOVERED

        if alert.kind not in (NEAR_COPY, RECOVERED):
            self._first.setdefault((alert.stream, alert.ranker, alert.kind), alert)

    def note(self) -> None:
        from ulara.monitor.kinds import gravity
        from ulara.telemetry.sentences import summary

        alerts = sorted(self._first.values(), key=lambda alert: gravity(alert.kind))
        for alert in alerts[:_MOST_NAMED]:
            note(f"{alert.kind}: {summary(alert)}")
        if alerts:
            rest = f"{len(alerts) - _MOST_NAMED} more are not shown; " * (len(alerts) > _MOST_NAMED)
            note(f"{rest}--alerts FILE writes every alert, with its evidence")
