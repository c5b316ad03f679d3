"""Before and after training: init, record, report, chat, serve and export."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from sparring.api.settings import Overrides, PathLike, Source, settings_to_play
from sparring.data.tasks import with_ids
from sparring.envs.providers import provider_of
from sparring.errors import InputError
from sparring.launch.loading import open_playable
from sparring.launch.report import write_report
from sparring.prepare.task_set import TaskSet, make_episode_runner, prepare_tasks
from sparring.progress import PlainLines, choose_observer
from sparring.remote.settings import Endpoint
from sparring.rewards.scoring import Grader
from sparring.rollout.loop import BackgroundLoop
from sparring.runs.folder import RunFolder
from sparring.scaffold import drafts
from sparring.scaffold.initialise import Origins, initialise
from sparring.serving import terminal_chat
from sparring.serving.deployment import find_deployment
from sparring.types import Turn
from sparring.validation import validate


def init(
    folder: PathLike = ".",
    *,
    python: str | None = None,
    mcp: str | None = None,
    openapi: PathLike | None = None,
    logs: PathLike | None = None,
    api_key_env: str | None = None,
    prompts: PathLike | None = None,
    teacher: str | None = None,
    teacher_model: str | None = None,
    teacher_key_env: str | None = None,
    approve: bool = False,
    explore: bool = False,
) -> dict[str, Any]:
    """Write a project, and replace no file. The arguments are the flags of `sparring init`."""
    if approve:
        if python or mcp or openapi or logs or prompts or teacher or explore:
            raise InputError("--approve goes alone, once you have read the drafts.")
        moved = [f"{count} in {name}" for name, count in drafts.approve(Path(folder)).items()]
        return {"folder": str(folder), "files": [], "notes": [f"Approved: {', '.join(moved)}."]}
    reach = {"url": teacher, "model": teacher_model, "api_key_env": teacher_key_env}
    endpoint = validate(Endpoint, reach, "--teacher") if teacher else None
    origins = Origins(python, mcp, _path(openapi), _path(logs), api_key_env)
    return initialise(Path(folder), origins, _path(prompts), endpoint, explore=explore)


def report(*runs: PathLike, out: PathLike | None = None) -> dict[str, Any]:
    """Write one offline HTML page about runs. A comparison's folder stands for all of its runs."""
    if not runs:
        raise InputError("name at least one run.")
    found: list[RunFolder] = []
    for path in map(Path, runs):
        compared = [run for run in map(RunFolder, sorted(path.glob("*/seed-*"))) if run.exists]
        if not compared:
            RunFolder(path).require_exists()
        found += compared or [RunFolder(path)]
    file = Path(out or (Path(runs[0], "report.html") if len(runs) == 1 else "report.html"))
    if file.suffix.lower() not in (".html", ".htm") or not file.absolute().parent.is_dir():
        raise InputError(f"--out {file}: name an .html file in a folder that exists.")
    write_report(found, file)
    return {"report": str(file), "runs": len(found)}


def chat(source: Source, out: TextIO, task: str | None, overrides: Overrides) -> None:
    """Talk to a run on standard input. The state is that of `task`, or of the first held out."""
    settings = settings_to_play(source, {**(overrides or {}), "user": False}, None)
    provider = provider_of(settings.env)
    if provider.in_place:
        raise InputError("the tools are in your own agent. Point it at `sparring serve` instead.")
    files = provider.task_files()
    searched = [files[name] for name in ("eval_tasks", "tasks") if name in files]
    tasks = [placed for file in searched for placed in with_ids(provider.read_tasks(file)).items()]
    if not (chosen := [(place, one) for place, one in tasks if task in (None, one.id)][:1]):
        raise InputError(f"there is no task '{task}'. Give an id such as '{tasks[0][1].id}'.")
    with BackgroundLoop() as loop:
        episode_runner = make_episode_runner(settings, loop)
        splits = {"tasks": prepare_tasks(episode_runner, dict(chosen), loop)}
        task_set = TaskSet(settings, splits, episode_runner, Grader(), loop)
        with open_playable(task_set, PlainLines()) as model:
            [ready] = splits["tasks"]

            def tips(words: str) -> tuple[str, ...]:
                asked = ready.task.model_copy(update={"turns": [Turn(user=words, calls=[])]})
                return model.advisor.advise([replace(ready, task=asked)])[0].tips

            terminal_chat.chat(model.runner, ready.task, tips, out)


def serve(
    source: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key: str | None = None,
    max_request_kb: int = 1024,
    log: PathLike | None = None,
    overrides: Overrides = None,
) -> None:
    """Serve a run, an exported folder or a hub model over OpenAI's APIs, until Ctrl-C."""
    from sparring.serving import server

    options = server.ServerOptions(host, port, api_key or None, max_request_kb * 1024, _path(log))
    server.serve(find_deployment(str(source), overrides or {}), options, PlainLines())


def record(url: str, out: PathLike, *, port: int = 8000, redact: Sequence[str] = ()) -> None:
    """Pass requests on to the model at `url`, and log its conversations to `out`, until Ctrl-C.

    The values of the fields named in `redact` are blanked, wherever they turn up.
    """
    from sparring.serving import proxy

    proxy.record(
        url, Path(out), port, [redact] if isinstance(redact, str) else redact, PlainLines()
    )


def export(
    run: PathLike,
    folder: PathLike,
    *,
    adapter: bool = False,
    gguf: bool = False,
    quant: str | None = None,
    check: bool = True,
    progress: bool = True,
) -> dict[str, Any]:
    """Write a run's final model as a Hugging Face folder: merged, or as its LoRA adapter.

    With `gguf`, write it for llama.cpp and Ollama instead, at the `quant` "q8_0" (the default),
    "f16" or "q4_0". If either is installed, `check` plays the held-out tasks through it.
    """
    (source := RunFolder(Path(run))).require_exists()
    if gguf and adapter:
        raise InputError("a GGUF file has the adapter merged into it. Drop --adapter.")
    if quant and not gguf:
        raise InputError("--quant is for GGUF files. Add --gguf.")

    from sparring.exporting.checking import check_export
    from sparring.exporting.folder import export as write_folder

    quant = (quant or "q8_0").lower() if gguf else None
    written = write_folder(source, Path(folder), adapter=adapter, quant=quant)
    if gguf and check:
        with choose_observer(progress) as observer:
            observer.begin("Checking the file")
            written["check"] = check_export(source, Path(folder))
    return written


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)
