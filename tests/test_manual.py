"""The manual against the product."""

import importlib
import re
import runpy
from pathlib import Path

import sparring

ROOT = Path(__file__).parents[1]


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_settings_page_is_what_the_models_say():
    written = runpy.run_path(str(ROOT / "docs/write_settings.py"))["page"]()
    assert written == (ROOT / "docs/settings.md").read_text(), "Run docs/write_settings.py."


def test_the_examples_train(tmp_path, model_folder):
    [toolbox], [config] = code_blocks("README.md", "python"), code_blocks("README.md", "toml")
    (tmp_path / "tools.py").write_text(toolbox + code_blocks("docs/tasks.md", "python")[0])
    (tmp_path / "shop.toml").write_text(config)
    (tmp_path / "train.jsonl").write_text(code_blocks("README.md", "json")[0])
    (tmp_path / "test.jsonl").write_text(code_blocks("docs/tasks.md", "json")[0])
    overrides = {
        "model": str(model_folder),
        "train.steps": 1,
        "reward.kind": f"{tmp_path}/tools.py:brief",
    }
    summary = sparring.train(tmp_path / "shop.toml", out=tmp_path / "run", overrides=overrides)
    assert summary["eval"]["final"]["tasks"] == 2
    assert summary["eval"]["final"]["reward_parts"]["length"] < 0


def test_the_benchmarks_import_only_what_exists():
    sources = "".join(path.read_text() for path in ROOT.glob("benchmarks/*.py"))
    imports = re.findall(r"^from (sparring\S*) import ([\w, ]+)$", sources, re.MULTILINE)
    assert imports
    for module, names in imports:
        assert set(names.split(", ")) <= set(dir(importlib.import_module(module))), module
