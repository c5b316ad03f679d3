"""The manual against the product."""

import importlib
import json
import re
from pathlib import Path

import sparring
from sparring.methods.curriculum.settings import CurriculumSettings, EnvTuningSettings
from sparring.remote.settings import Access
from sparring.training.config import Config
from sparring.training.config_files import flatten

ROOT = Path(__file__).parents[1]


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_settings_page_has_every_key_and_default():
    page = (ROOT / "docs/settings.md").read_text()
    documented = dict(re.findall(r"^\| `([\w.]+)` \| (?:`(.*?)` )?\|", page, re.MULTILINE))
    helper = {"url": "http://localhost"}
    tables = {"sft": {"teacher": helper}, "dpo": {}, "compliance": {}}
    tables |= {"experts": {}, "continuation": {}, "skills": {"writer": helper}}
    tables |= {"cluster": {"vllm": {"urls": [helper["url"]]}}}
    config = Config(env={"tasks": "-"}, judge=helper, user=helper, **tables)
    defaults = flatten(config.model_dump(mode="json"))
    methods = {"curriculum": CurriculumSettings(), "env_tuning": EnvTuningSettings()}
    for name, table in methods.items():  # these two exclude each other
        defaults |= flatten(table.model_dump(mode="json"), f"{name}.")
        del defaults[name]
    defaults |= dict.fromkeys(
        ["env.tasks", "judge.url", "user.url", "sft.teacher.url", "skills.writer.url"]
    )
    defaults["cluster.vllm.urls"] = None
    defaults["compliance.refusal"] = None  # a pattern, which the page puts in words
    for key in Access.model_fields:  # the page gives these once, for all five tables
        helpers = [
            defaults.pop(f"{table}.{key}")
            for table in ("judge", "user", "sft.teacher", "skills.writer")
        ]
        assert helpers == [defaults[f"remote.{key}"]] * 4
    assert documented == {k: "" if v is None else json.dumps(v) for k, v in defaults.items()}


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
