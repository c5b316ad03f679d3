"""The `sparring` command."""

import typer

from sparring.cli import learning, using

app = typer.Typer(
    help="Train a small language model into a reliable tool-using agent.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can print local variables, secrets included
    rich_markup_mode=None,
)

# In the order that a user meets them.
app.command()(using.record)
app.command()(using.init)
app.command()(learning.check)
app.command()(learning.train)
app.command("eval")(learning.evaluate)
app.command()(learning.compare)
app.command()(learning.synth)
app.command()(learning.harvest)
app.command()(using.report)
app.command()(using.chat)
app.command()(using.serve)
app.command()(using.export)
app.command()(learning.recipes)


def main() -> None:
    app(prog_name="sparring")
