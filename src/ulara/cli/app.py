"""The app, and how it ends when a user has made a mistake."""

import io
import logging
import pkgutil
import sys
from importlib import import_module

import typer

from ulara.cli import commands
from ulara.cli.terminal import Notes, note
from ulara.schemas.errors import UlaraError

app = typer.Typer(
    help="Streaming rank aggregation that learns how far to trust each ranker.",
    add_completion=False,
    context_settings={"help_option_names": ["--help", "-h"]},
    pretty_exceptions_enable=False,
)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", help="Show the version and exit."),
) -> None:
    if version:
        print(import_module("importlib.metadata").version("ulara"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def _fail(cause: object, status: int) -> None:
    note(cause)
    sys.exit(status)


def main() -> None:
    """Run the command line. A mistake gets one line and a non-zero exit."""
    logging.lastResort = Notes(logging.WARNING)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A redirected output may be in an encoding that has no Δ, or no letter of a ranker's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        for module in pkgutil.iter_modules(commands.__path__):
            import_module(f"{commands.__name__}.{module.name}")
        sys.exit(app(prog_name="ulara", standalone_mode=False))
    except KeyboardInterrupt:
        sys.exit(130)
    except typer.TyperException as error:
        _fail(error.format_message(), 2)
    except UlaraError as error:
        _fail(error, 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error, 1)
