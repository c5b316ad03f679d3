"""The manual against the product. Commands run on a tiny model, unless a comment has "needs"."""

import asyncio
import json
import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
import uvicorn
from support.commands import run
from support.miniature import miniaturise
from support.models import save_terse, tiny_model
from support.servers import refunder, scripted_model

import sparring
from sparring.cli.app import app
from sparring.commands.comparison import read_comparison
from sparring.config.files import flatten
from sparring.config.schema import Config
from sparring.data.pairs import read_pairs
from sparring.data.tasks import read_tasks
from sparring.engine.loading import load_tokenizer
from sparring.envs.bfcl import wheel
from sparring.envs.search.questions import read_questions
from sparring.envs.search.settings import SearchSettings
from sparring.launch.registry import read_config
from sparring.recipes import recipe_files
from sparring.serving import server

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md"))),
]
TUTORIAL = "docs/tutorial.md"
COMPARISONS = sorted(ROOT.glob("examples/*.toml"))
URL = re.compile(r"https?://[\w.:]+/v1")


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def every_block(language, keep=lambda block: True):
    return [
        pytest.param(page, block, id=f"{Path(page).stem}-{number}")
        for page in PAGES
        for number, block in enumerate(code_blocks(page, language))
        if keep(block)
    ]


def commands_in(block):
    """`make test` is what runs this, and `make demo` is an installation and `sparring train`."""
    lines = [] if block.startswith("# needs") else block.splitlines()
    return [line for line in lines if not re.search(r"#.*needs|^make (test|demo)|^$", line)]


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """Random weights under the demo's tokenizer, which the recipes' limits are set for."""
    try:
        tokenizer = load_tokenizer(Config.model_fields["model"].default)
    except sparring.InputError as error:
        pytest.skip(str(error))
    folder = tmp_path_factory.mktemp("stand-in")
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "max_position_embeddings": 8192}
    return save_terse(tiny_model(vocab_size=len(tokenizer), **shape), tokenizer, folder, 3)


def visit_once(monkeypatch):
    """A server takes a free port, answers the tutorial's client, and stops."""
    client, listen = code_blocks(TUTORIAL, "python")[1], server.listen

    class Visited(uvicorn.Server):
        async def main_loop(self):
            port = self.servers[0].sockets[0].getsockname()[1]
            await asyncio.to_thread(exec, URL.sub(f"http://127.0.0.1:{port}/v1", client), {})

    monkeypatch.setattr(server, "listen", lambda host, _: listen(host, 0))
    monkeypatch.setattr(server, "uvicorn", SimpleNamespace(Server=Visited, Config=uvicorn.Config))


def follow(block, folder, stand_in):
    """Run a block's commands in a folder, with a scripted model behind every URL."""
    with pytest.MonkeyPatch.context() as patch, scripted_model(refunder, ["NAME"]) as (url, _):
        miniaturise(patch, stand_in)
        visit_once(patch)
        patch.chdir(folder)
        patch.setenv("MY_KEY", "none")
        for command in commands_in(block):
            program, *arguments = shlex.split(URL.sub(url, command), comments=True)
            assert program == "sparring", "Say in a comment what it needs."
            assert (result := run(*arguments)).exit_code == 0, f"{command}\n{result.stderr}"


@pytest.fixture(scope="module")
def after_tutorial(tmp_path_factory, stand_in):
    """What a reader has after the tutorial, which the other pages take for granted."""
    folder = tmp_path_factory.mktemp("reader")
    follow("".join(code_blocks(TUTORIAL, "sh")), folder, stand_in)
    return folder


def test_the_tutorial_writes_the_files_that_it_names(after_tutorial):
    text = (ROOT / TUTORIAL).read_text()
    named = re.findall(r"`([\w/]+\.(?:py|jsonl|toml|html))`", text)
    assert named
    assert [name for name in named if not (after_tutorial / name).exists()] == []


@pytest.mark.parametrize(
    ("page", "block"), [one for one in every_block("sh", commands_in) if TUTORIAL not in one.values]
)
def test_commands(page, block, stand_in, tmp_path, request):
    if "bfcl" in block:
        try:
            wheel.read_lines("BFCL_v4_irrelevance")
        except sparring.SparringError:
            pytest.skip("pip cannot download the bfcl-eval wheel here")
    if page == "README.md":
        (tmp_path / "logs.jsonl").write_text(code_blocks(page, "json")[0])
    else:
        shutil.copytree(request.getfixturevalue("after_tutorial"), tmp_path, dirs_exist_ok=True)
        (tmp_path / "sizes.toml").write_text(code_blocks("docs/evaluating.md", "toml")[0])
        prompt = {"prompt": "Refund Ada.", "state": {"orders": {"Ada": 41}}}
        (tmp_path / "prompts.jsonl").write_text(json.dumps(prompt))
    follow(block, tmp_path, stand_in)


def test_every_command_is_listed():
    listed = re.findall(r"^sparring (\w+)", code_blocks("docs/commands.md", "text")[0], re.M)
    assert set(listed) == typer.main.get_command(app).commands.keys()


@pytest.mark.parametrize("path", [*PAGES, *(f"examples/{path.name}" for path in COMPARISONS)])
def test_quoted_commands_name_what_exists(path):
    """This covers those that are not run: in prose, in comments and in blocks with "needs"."""
    commands = typer.main.get_command(app).commands
    text = (ROOT / path).read_text().replace("\\\n#", "")
    for name, rest in re.findall(r"(?:^|`|: |#   )sparring (\w+)([^`\n]*)", text, re.M):
        flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= flags
        if variants := set(re.findall(r"--variant ([a-z]\S*)", rest)):
            file = ROOT / rest.split()[0]
            assert variants <= tomllib.loads(file.read_text())["variants"].keys()
    assert set(re.findall(r"\b[a-z]+-small\b", text)) <= recipe_files().keys()


@pytest.mark.parametrize("path", COMPARISONS, ids=lambda path: path.stem)
def test_the_comparisons_are_valid(path):
    assert read_comparison(path, {}, None)[0]


@pytest.mark.parametrize(("page", "block"), every_block("toml"))
def test_settings_are_valid(page, block, tmp_path):
    (tmp_path / "agent.toml").write_text('env.tasks = "train.jsonl"')
    shutil.copytree(ROOT / "examples/extending", tmp_path, dirs_exist_ok=True)
    (path := tmp_path / "block.toml").write_text(block)
    if "variants" in (table := tomllib.loads(block)):
        assert read_comparison(path, {}, None)[0].keys() == table["variants"].keys()
    elif "rules" in table:
        assert read_config(tmp_path / "agent.toml", {"compliance": path}).compliance.rules
    else:
        stored = read_config(path, {"env.tasks": "train.jsonl"}).model_dump(exclude_unset=True)
        assert {key.split(".")[0] for key in flatten(table)} <= stored.keys()


@pytest.mark.parametrize(("page", "block"), every_block("json"))
def test_records_are_read(page, block, tmp_path):
    (path := tmp_path / "block.jsonl").write_text(block)
    found = read_pairs([path]) if "chosen" in block else read_tasks(path)
    assert len(found) == len(block.splitlines())


def test_questions_are_read(tmp_path):
    (path := tmp_path / "train.csv").write_text(code_blocks("docs/environments.md", "csv")[0])
    [question] = read_questions(path, SearchSettings()).values()
    assert len(question.task.evidence) == 2


def test_the_examples_train(tmp_path, model_folder):
    toolbox, [config] = code_blocks(TUTORIAL, "python")[0], code_blocks(TUTORIAL, "toml")
    (tmp_path / "tools.py").write_text(toolbox + code_blocks("docs/rewards.md", "python")[0])
    (tmp_path / "shop.toml").write_text(config)
    (tmp_path / "train.jsonl").write_text(code_blocks(TUTORIAL, "json")[0])
    (tmp_path / "test.jsonl").write_text(code_blocks("docs/tasks.md", "json")[0])
    overrides = {
        "model": str(model_folder),
        "sft.steps": 1,
        "train.steps": 1,
        "reward.kind": f"{tmp_path}/tools.py:brief",
    }
    summary = sparring.train(tmp_path / "shop.toml", out=tmp_path / "run", overrides=overrides)
    assert summary["eval"]["final"]["tasks"] == 1
    assert summary["eval"]["final"]["reward_parts"]["length"] < 0


def test_the_settings_page_is_what_the_models_say():
    written = runpy.run_path(str(ROOT / "docs/write_settings.py"))["page"]()
    assert written == (ROOT / "docs/settings.md").read_text(), "Run docs/write_settings.py."


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / link if link else ROOT / page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in titles]


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page for page in PAGES[1:] if f"({page})" not in index] == []


def test_the_benchmarks_import_only_what_exists():
    sources = "".join(path.read_text() for path in ROOT.glob("benchmarks/*.py"))
    imports = re.findall(r"^from (sparring\b\S*) import ([\w, ]+)$", sources, re.MULTILINE)
    assert imports
    for module, names in imports:
        found = __import__(module, fromlist=names.split(", "))  # which finds submodules too
        assert set(names.split(", ")) <= set(dir(found)), module
