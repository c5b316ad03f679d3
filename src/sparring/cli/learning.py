"""The commands that check, train and score."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sparring.api import learning as api
from sparring.cli import results, scores
from sparring.cli.shared import AsJson, Overrides, guarded, parsed, show
from sparring.commands.synth import describe_variants
from sparring.recipes import recipe_files


def train(
    config: Annotated[str | None, Argument(help="A recipe or a TOML file.")] = None,
    out: Annotated[Path | None, Option(help="The run folder; else one under runs/.")] = None,
    overrides: Overrides = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train an agent. With no argument, the demo."""
    with guarded():
        summary = api.train(config, out=out, resume=resume, overrides=parsed(overrides))
    show(summary, as_json, scores.describe_run)


def check(
    config: Annotated[str, Argument(help="A recipe or a TOML file.")],
    overrides: Overrides = None,
    probe: Annotated[bool, Option("--probe", help="Also sample, for difficulty and time.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find trouble in settings, tools and tasks, without training."""
    with guarded():
        found = api.check(config, overrides=parsed(overrides), probe=probe)
    show(found, as_json, results.describe_check)


def evaluate(
    source: Annotated[str, Argument(help="A run folder, a recipe or a TOML file.")],
    model: Annotated[
        str | None, Option(help="Score this instead: a hub id, a folder or an OpenAI-style URL.")
    ] = None,
    benchmark: Annotated[
        str | None, Option(help="api-bank, acebench or bfcl. SOURCE may then be a hub id or a URL.")
    ] = None,
    data: Annotated[Path | None, Option(help="The benchmark's folder or tar file.")] = None,
    categories: Annotated[
        list[str] | None,
        Option("--category", metavar="NAME", help="Only this, or those that begin so."),
    ] = None,
    limit: Annotated[int | None, Option(min=1, help="Tasks in each category.")] = None,
    out: Annotated[Path | None, Option(help="The file of answers, which is continued.")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Score a run, or any other model, on the held-out tasks or on a public benchmark."""
    with guarded():
        score = api.evaluate(
            source,
            benchmark=benchmark,
            data=data,
            categories=categories or (),
            limit=limit,
            out=out,
            overrides=parsed(overrides) | ({"model": model} if model else {}),
        )
    show(score, as_json, scores.describe_benchmark if benchmark else scores.describe_score)


def compare(
    file: Annotated[Path, Argument(help="A TOML file that names a config, seeds and variants.")],
    out: Annotated[Path | None, Option(help="The folder; else one under runs/.")] = None,
    steps: Annotated[int | None, Option(min=0, help="Shorten every variant to this.")] = None,
    variants: Annotated[
        list[str] | None, Option("--variant", metavar="NAME", help="Run only those named.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Train variants of one configuration, and compare them. Repeat it to continue."""
    with guarded():
        table = api.compare(
            file, out=out, steps=steps, variants=variants or (), overrides=parsed(overrides)
        )
    show(table, as_json, scores.describe_comparison)


def synth(
    source: Annotated[str, Argument(help="A recipe, a TOML file or a run.")],
    out: Annotated[Path, Option(help="The new task file.")] = Path("variants.jsonl"),
    count: Annotated[int | None, Option(min=1, help="How many; else one for each task.")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Write verified variants of the training tasks."""
    with guarded():
        made = api.synth(source, out, count=count, overrides=parsed(overrides))
    show(made, as_json, describe_variants)


def harvest(
    sources: Annotated[list[Path], Argument(help="Run folders, or logs in any supported format.")],
    out: Annotated[Path, Option(help="The new task file.")] = Path("harvest.jsonl"),
    long: Annotated[int, Option(min=0, help="A turn with more calls than this is long.")] = 4,
    as_json: AsJson = False,
) -> None:
    """Write failed, long and re-asked cases as tasks to review."""
    with guarded():
        picked = api.harvest(*sources, out=out, long=long)
    show(picked, as_json, results.describe_harvest)


def recipes(as_json: AsJson = False) -> None:
    """List the ready-made configurations."""
    listed = [
        {"name": name, "description": _first_comment(path), "path": str(path)}
        for name, path in recipe_files().items()
    ]
    show({"recipes": listed}, as_json, results.describe_recipes)


def _first_comment(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
