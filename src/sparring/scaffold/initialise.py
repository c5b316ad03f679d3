"""The steps of `sparring init`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.data.tasks import json_lines
from sparring.errors import InputError
from sparring.remote.settings import Endpoint
from sparring.scaffold import drafts, sources
from sparring.scaffold.from_logs import from_logs
from sparring.scaffold.project import CONFIG_FILE, Project, require_free
from sparring.types import Tool

_EXAMPLES_FILE = "examples.jsonl"


@dataclass(frozen=True)
class Origins:
    """What `init` starts from. At most one of the first three is set."""

    python: str | None
    mcp: str | None
    openapi: Path | None
    logs: Path | None
    api_key_env: str | None


def initialise(
    folder: Path,
    origins: Origins,
    prompts: Path | None,
    teacher: Endpoint | None,
    *,
    explore: bool = False,
) -> dict[str, Any]:
    """Write a project, draft tasks for one, or both."""
    if explore and prompts:
        raise InputError("--explore and --prompts both draft tasks. Give one at a time.")
    if not explore and (prompts is None) != (teacher is None):
        raise InputError("--prompts and --teacher go together. Give both.")
    unsolved, drafting = drafts.read_prompts(prompts) if prompts else {}, bool(prompts or explore)
    has_origin = origins.python or origins.mcp or origins.openapi or origins.logs
    project, files = Project(folder), []
    if has_origin or not (drafting and (folder / CONFIG_FILE).exists()):
        require_free(folder, [CONFIG_FILE])
        _fill(project, origins, drafting=drafting)
        files = project.write()
    result = {"folder": str(folder), "files": files, "notes": project.notes}
    if not drafting:
        return result
    try:
        if teacher and prompts:
            count, failures = drafts.draft(folder, unsolved, teacher)
            made = f"{count} of {len(unsolved)} prompts have model-written drafts that replay."
        else:
            count, failures = drafts.explore(folder, teacher)
            made = f"{count} tasks were drafted by trying the tools, and they replay."
    except InputError as error:
        flags = "--explore" if explore else "--prompts and --teacher"
        again = f" The project is written: repeat with only {flags}."
        raise InputError(f"{error}{again if files else ''}") from None
    if count:
        files.append(drafts.DRAFTS_FILE)
        project.notes.append(
            f"{made} Read {drafts.DRAFTS_FILE}, correct or delete the wrong ones, and then repeat "
            "`sparring init` with only --approve."
        )
    return result | {"drafts": count, "failures": failures}


def _fill(project: Project, origins: Origins, *, drafting: bool) -> None:
    if sum(map(bool, (origins.python, origins.mcp, origins.openapi))) > 1:
        raise InputError("give only one of --python, --mcp and --openapi.")
    tools: list[Tool] = []
    if origins.python:
        tools = sources.from_python(project, origins.python)
    elif origins.mcp:
        tools = sources.from_mcp(project, origins.mcp, origins.api_key_env)
    elif origins.openapi:
        tools = sources.from_openapi(project, origins.openapi, origins.api_key_env)
    if origins.logs:
        from_logs(project, origins.logs)
    elif not project.env:
        sources.from_nothing(project)
    else:
        project.add_tasks([], [])
        if not drafting:
            project.files[_EXAMPLES_FILE] = json_lines(sources.example_tasks(tools))
            project.notes.append(
                "Write a few dozen tasks in train.jsonl and others in test.jsonl. "
                f"{_EXAMPLES_FILE} shows their form, or `sparring init --explore` drafts some."
            )
