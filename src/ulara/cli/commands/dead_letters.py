"""`ulara dead-letters list` and `resend`"""

from typing import Annotated

from typer import Argument, Exit, Option, Typer

from ulara.cli import options
from ulara.cli.app import app
from ulara.cli.terminal import note, plain
from ulara.schemas.errors import SettingsError

dead_letters = Typer(help="Look at the records that could not be used, or send them again.")
app.add_typer(dead_letters, name="dead-letters")


@dead_letters.command("list")
def list_letters(
    json: Annotated[
        bool, Option("--json", help="JSON Lines, with each key and value in base64.")
    ] = False,
    kafka: options.Kafka = None,
    prefix: options.Prefix = None,
    config: options.ConfigFile = None,
) -> None:
    """Show each letter's id, where its record came from, and the cause."""
    from json import dumps

    from msgspec import to_builtins

    from ulara.schemas.config import load_config
    from ulara.worker.dead_letters import origin, read_letters

    filed = None
    for filed in read_letters(load_config(config, kafka=kafka, prefix=prefix)):
        if (letter := filed.letter) is None:
            note(f"{filed.id}: {filed.obstacle}")
        elif json:
            print(dumps({"id": filed.id, **to_builtins(letter)}))
        else:
            key = (letter.key or b"")[:80].decode(errors="backslashreplace")
            cut = " (cut)" if letter.cut else ""
            print(plain(f"{filed.id}  {origin(letter)}{cut}  key={key}  {letter.cause}"))
    if filed is None:
        note("there are no dead letters")


@dead_letters.command()
def resend(
    ids: Annotated[
        list[str] | None, Argument(metavar="ID...", help="As `list` shows them.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Every letter on the topic.")] = False,
    kafka: options.Kafka = None,
    prefix: options.Prefix = None,
    config: options.ConfigFile = None,
) -> None:
    """Publish letters' records again, unchanged, for example after raising a limit."""
    from ulara.schemas.config import load_config
    from ulara.worker import dead_letters as letters

    if bool(ids) == every:
        raise SettingsError("give either the letters' ids, such as 0:17, or --all")
    settings = load_config(config, kafka=kafka, prefix=prefix)
    unseen = set(ids or ())

    def is_chosen(filed: letters.Filed) -> bool:
        chosen = every or filed.id in unseen
        unseen.discard(filed.id)
        return chosen

    sent, failures = letters.resend(settings, filter(is_chosen, letters.read_letters(settings)))
    failures += [f"there is no dead letter {name}" for name in sorted(unseen)]
    for failure in failures:
        note(failure)
    print(f"records sent again: {sent}")
    if failures:
        raise Exit(1)
