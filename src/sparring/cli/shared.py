"""What the commands have in common: two options, and how they end."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any

import typer

from sparring.config.files import parse_override
from sparring.errors import InputError, SparringError
from sparring.terminal import printable

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in train.steps=10."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


@contextmanager
def guarded() -> Iterator[None]:
    """Keep tools' prints off standard output, and end known failures with one message."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SparringError as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt as interrupt:
        typer.echo(str(interrupt) or "Stopped.", err=True)
        raise typer.Exit(1) from None


def parsed(overrides: list[str] | None) -> dict[str, Any]:
    """The `--set` options as a mapping."""
    return dict(map(parse_override, overrides or []))


def show(result: dict[str, Any], as_json: bool, describe: Callable[[dict[str, Any]], str]) -> None:
    typer.echo(json.dumps(result) if as_json else printable(describe(result)))
