"""The `sparring` command."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from sparring import api
from sparring.cli import results
from sparring.errors import InputError, SparringError
from sparring.recipes import recipe_files
from sparring.terminal import printable
from sparring.training.config_files import parse_override

app = typer.Typer(
    help="Train a small language model into a reliable tool-using agent.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can print local variables, secrets included
    rich_markup_mode=None,
)

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in train.steps=10."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


@app.command()
def train(
    config: Annotated[str | None, typer.Argument(help="A recipe or a TOML file.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder; else one under runs/.")] = None,
    overrides: Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train an agent. With no argument, the demo."""
    with _guarded():
        summary = api.train(config, out=out, resume=resume, overrides=_parsed(overrides))
    _show(summary, as_json, results.describe_run)


@app.command()
def check(
    config: Annotated[str, typer.Argument(help="A recipe or a TOML file.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Check settings, tools and tasks without training."""
    with _guarded():
        counts = api.check(config, overrides=_parsed(overrides))
    _show(counts, as_json, results.describe_check)


@app.command("eval")
def evaluate(
    source: Annotated[str, typer.Argument(help="A run folder, a recipe or a TOML file.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Score a run, or a configuration's model, on the held-out tasks."""
    with _guarded():
        score = api.evaluate(source, overrides=_parsed(overrides))
    _show(score, as_json, results.describe_score)


@app.command()
def recipes(as_json: AsJson = False) -> None:
    """List the ready-made configurations."""
    listed = [
        {"name": name, "description": _first_comment(path), "path": str(path)}
        for name, path in recipe_files().items()
    ]
    _show({"recipes": listed}, as_json, results.describe_recipes)


def main() -> None:
    """The console entry point."""
    app(prog_name="sparring")


@contextmanager
def _guarded() -> Iterator[None]:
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


def _parsed(overrides: list[str] | None) -> dict[str, Any]:
    return dict(map(parse_override, overrides or []))


def _first_comment(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def _show(result: dict[str, Any], as_json: bool, describe: Callable[[dict[str, Any]], str]) -> None:
    typer.echo(json.dumps(result) if as_json else printable(describe(result)))
