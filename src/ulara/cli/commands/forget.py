"""`ulara forget`"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ulara.cli import options
from ulara.cli.app import app
from ulara.cli.stored_state import Server, StatePath, client_of, only_one
from ulara.schemas.errors import SettingsError

if TYPE_CHECKING:
    from ulara.schemas.config import Config


@app.command()
@options.with_settings(*options.SERVERS)
def forget(
    settings: "Config",
    query: Annotated[str | None, Option(help="The query's text.")] = None,
    context: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE", help="A value of the context, such as user=7; may be repeated."
        ),
    ] = None,
    visitor: Annotated[str | None, Option(help="The name that requests gave a visitor.")] = None,
    stream: Annotated[str | None, Option(help="Only this stream.", show_default="all")] = None,
    state: StatePath = None,
    server: Server = None,
    json: options.Json = False,
) -> None:
    """Delete the stored query and context of the requests that match. Weights stay."""
    from ulara.aggregator import keeping
    from ulara.schemas.codec import encode_json

    only_one(settings, state, server)
    forgotten = keeping.what_to_forget(query, values := _values(context), visitor, stream)
    if server:
        with client_of(server, settings) as client:
            erased = client.forget(query=query, context=values, visitor=visitor, stream=stream)
    elif state:
        from ulara.aggregator.saving import forget_in_file

        erased = forget_in_file(state, forgotten)
    else:
        from ulara.worker import forgetting

        erased = forgetting.forget(settings, forgotten)
    if json:
        print(encode_json(erased).decode())
        return
    print(f"Copies erased: {erased.copies}. Out of reach:")
    for each in erased.remaining:
        until = each.expires and datetime.fromtimestamp(each.expires, UTC)
        print(f"- {each.place}" + (f", until {until:%Y-%m-%d %H:%M} UTC" if until else ""))


def _values(pairs: list[str] | None) -> dict[str, str] | None:
    values: dict[str, str] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs or ()):
        if not equals:
            raise SettingsError("--context: write it as NAME=VALUE")
        if values.setdefault(name, value) != value:
            raise SettingsError(f"--context names {name} twice; forget one value at a time")
    return values or None
