"""`ulara dead-letters list` and `resend`"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from ulara.cli import options
from ulara.cli.app import app
from ulara.cli.terminal import note, plain
from ulara.schemas.errors import SettingsError

if TYPE_CHECKING:
    from ulara.schemas.config import Config

dead_letters = Typer(help="Look at the records that could not be used, or send them again.")
app.add_typer(dead_letters, name="dead-letters")


@dead_letters.command("list")
@options.with_settings("kafka", "prefix")
def list_letters(
    settings: "Config",
    json: Annotated[
        bool, Option("--json", help="JSON Lines, with each key and value in base64.")
    ] = False,
) -> None:
    """Show each letter's id, where its record came from, and the cause."""
    from json import dumps

    from msgspec import to_builtins

    from ulara.kafka.dead_letters import origin, read_letters

    filed = None
    for filed in read_letters(settings):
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
@options.with_settings("kafka", "prefix")
def resend(
    settings: "Config",
    ids: Annotated[
        list[str] | None, Argument(metavar="ID...", help="As `list` shows them.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Every letter on the topic.")] = False,
) -> None:
    """Publish letters' records again, unchanged, for example after raising a limit."""
    from ulara.kafka import dead_letters as letters

    if bool(ids) == every:
        raise SettingsError("give either the letters' ids, such as 0:17, or --all")
    unseen = set(ids or ())

    def is_chosen(filed: letters.StoredLetter) -> bool:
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
