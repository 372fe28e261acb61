"""`ulara weights`, and `ulara state export`, `import` and `reset`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from ulara.cli import options
from ulara.cli.app import app
from ulara.cli.sources import read_state
from ulara.cli.stored_state import Server, StatePath, client_of, only_one
from ulara.cli.terminal import note, print_table
from ulara.schemas.errors import SettingsError

if TYPE_CHECKING:
    from ulara.schemas.config import Config

state = Typer(help="Back up, restore or reset what streams have learned, while all keeps running.")
app.add_typer(state, name="state")

Streams = Annotated[
    list[str] | None,
    Option("--stream", help="Only this stream; may be repeated.", show_default="all"),
]


@app.command()
def weights(
    method: options.Method = None,
    json: options.Json = False,
    learning_rate: options.LearningRate = None,
    redis: options.Redis = None,
    prefix: options.Prefix = None,
    config: options.ConfigFile = None,
) -> None:
    """Show each stream's latest weights."""
    from ulara.schemas.codec import encode_json
    from ulara.schemas.config import load_config
    from ulara.stores.weights import latest_weights

    settings = load_config(
        config, method=method, learning_rate=learning_rate, redis=redis, prefix=prefix
    )
    report = latest_weights(settings).report(method)
    if json:
        print(encode_json(report).decode())
        return
    for stream, learned in report.items():
        ranked = sorted(learned["weights"].items(), key=lambda each: (-each[1], each[0]))
        rows = [(ranker, f"{weight:.4f}") for ranker, weight in ranked]
        print_table(f"{stream}, after {learned['queries']:,} requests", ["ranker", "weight"], rows)
    if not report:
        note("nothing has been learned yet, or Redis was wiped and no learner has run since")


@state.command("export")
@options.with_settings("redis", "prefix")
def export_state(
    settings: "Config",
    file: Annotated[Path, Argument(help="Where to write. `ulara replay --resume` reads it too.")],
    streams: Streams = None,
    state: StatePath = None,
    server: Server = None,
) -> None:
    """Make a private backup of weights, labels, controls, incidents and experiments."""
    from ulara.stores.atomic_file import atomic_file

    only_one(settings, state, server)
    if streams and (state or server):
        raise SettingsError(
            "--stream goes with Redis only; `state import` can choose streams later"
        )
    if server:
        with client_of(server, settings) as client:
            saved = client.export()
    elif state:
        from msgspec import Raw

        from ulara.engine import local  # noqa: F401  It declares the versions that can be read.
        from ulara.state.format import deserialise

        if file.exists() and state.exists() and file.samefile(state):
            raise SettingsError(f"{file} is the state file itself; choose another name")
        deserialise(saved := read_state(state), Raw, str(state))
    else:
        from ulara.worker.state_commands import export_streams

        saved = export_streams(settings, streams or ())
    with atomic_file(file, is_private=True) as write:
        write(saved)


@state.command("import")
@options.with_settings(*options.SERVERS)
def import_state(
    settings: "Config",
    file: Annotated[
        Path, Argument(help="A state file, as from `state export` or `replay --save-state`.")
    ],
    streams: Streams = None,
) -> None:
    """Restore a backup on Kafka and Redis. It replaces what is known of its streams."""
    from ulara.worker.state_commands import import_streams

    saved = read_state(file)
    note(f"imported {', '.join(import_streams(settings, saved, str(file), streams or ()))}")


@state.command("reset")
@options.with_settings(*options.SERVERS)
def reset_state(
    settings: "Config",
    stream: Annotated[str, Argument(help="The stream's name.")],
) -> None:
    """Forget a stream's weights, labels and incidents. Its controls stay."""
    from ulara.worker.state_commands import reset_stream

    reset_stream(settings, stream)
    note(f"reset {stream}")
