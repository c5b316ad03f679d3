"""The commands that come before and after training."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sparring.api import using as api
from sparring.cli import results
from sparring.cli.shared import AsJson, Overrides, guarded, parsed, show


def init(
    folder: Annotated[Path, Argument(help="Where to write the project.")] = Path(),
    python: Annotated[str | None, Option(help="Your tools: FILE.py or FILE.py:Class.")] = None,
    mcp: Annotated[str | None, Option(help="An MCP server: its command, or its URL.")] = None,
    openapi: Annotated[Path | None, Option(help="An OpenAPI 3 file, JSON or YAML.")] = None,
    logs: Annotated[Path | None, Option(help="Chat logs, in any supported format.")] = None,
    api_key_env: Annotated[str | None, Option(help="The variable with the server's key.")] = None,
    prompts: Annotated[Path | None, Option(help="Bare prompts for a teacher to solve.")] = None,
    teacher: Annotated[str | None, Option(help="An OpenAI-compatible URL.")] = None,
    teacher_model: Annotated[str | None, Option(help="The model's name there.")] = None,
    teacher_key_env: Annotated[str | None, Option(help="The variable with its key.")] = None,
    explore: Annotated[bool, Option("--explore", help="Draft tasks by trying tools.")] = False,
    approve: Annotated[bool, Option("--approve", help="Make tasks of the drafts.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a project: a small example, or one for your tools or logs."""
    with guarded():
        written = api.init(
            folder,
            python=python,
            mcp=mcp,
            openapi=openapi,
            logs=logs,
            api_key_env=api_key_env,
            prompts=prompts,
            teacher=teacher,
            teacher_model=teacher_model,
            teacher_key_env=teacher_key_env,
            approve=approve,
            explore=explore,
        )
    show(written, as_json, results.describe_project)


def record(
    url: Annotated[str, Argument(help="The base URL of the model that your agent uses now.")],
    out: Annotated[Path, Option(help="The file to append to.")] = Path("logs.jsonl"),
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    redact: Annotated[list[str] | None, Option(help="A field whose values are blanked.")] = None,
) -> None:
    """Log your present agent's conversations, through a proxy on loopback."""
    with guarded():
        api.record(url, out, port=port, redact=redact or ())


def report(
    runs: Annotated[list[Path], Argument(help="Run folders, or a comparison's folder.")],
    out: Annotated[Path | None, Option(help="The HTML file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write an offline HTML page about one run, or several overlaid."""
    with guarded():
        written = api.report(*runs, out=out)
    show(written, as_json, lambda page: f"Open {page['report']} in a browser.")


def chat(
    source: Annotated[str, Argument(help="A run folder, a recipe or a TOML file.")],
    task: Annotated[str | None, Option(help="The id of the task whose state to use.")] = None,
    overrides: Overrides = None,
) -> None:
    """Talk to a run in the terminal. Its tools are really called."""
    out = sys.stdout  # before `guarded` turns it aside
    with guarded():
        api.chat(source, out, task, parsed(overrides))


def serve(
    source: Annotated[str, Argument(help="A run folder, an exported folder or a hub id.")],
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    max_request_kb: Annotated[int, Option(min=1, help="The largest request.")] = 1024,
    log: Annotated[Path | None, Option(help="Append each conversation to this file.")] = None,
    overrides: Overrides = None,
) -> None:
    """Serve OpenAI's chat and Responses APIs, behind SPARRING_API_KEY if that is set."""
    with guarded():
        api.serve(
            source,
            host=host,
            port=port,
            api_key=os.environ.get("SPARRING_API_KEY"),  # a flag would show in the process list
            max_request_kb=max_request_kb,
            log=log,
            overrides=parsed(overrides),
        )


def export(
    run: Annotated[Path, Argument(help="A run folder.")],
    folder: Annotated[Path, Argument(help="A new or empty folder.")],
    adapter: Annotated[bool, Option("--adapter", help="Only the LoRA adapter.")] = False,
    gguf: Annotated[bool, Option("--gguf", help="For llama.cpp and Ollama.")] = False,
    quant: Annotated[str | None, Option(help="q8_0 (the default), f16 or q4_0.")] = None,
    check: Annotated[bool, Option(help="Play the held-out tasks on the GGUF file.")] = True,
    as_json: AsJson = False,
) -> None:
    """Write a Hugging Face folder or a GGUF file, with the chat template of training."""
    with guarded():
        written = api.export(run, folder, adapter=adapter, gguf=gguf, quant=quant, check=check)
    show(written, as_json, results.describe_export)
