"""The finance environment, its data, its rules and its recipes."""

import asyncio
import hashlib
import json
import re
from collections import Counter
from contextlib import closing

import pytest
from support.playing import make_arena, play

import sparring
from sparring.envs.finance import data
from sparring.envs.finance.cases import wordings, wordings_of
from sparring.envs.finance.database import connect
from sparring.envs.finance.desk import COMPOSITES, AdviserDesk
from sparring.launch.registry import read_config
from sparring.recipes import config_file
from sparring.rewards.compliance import ComplianceRules
from sparring.types import Task

SPLITS = {"train": "tasks", "validation": "validation_tasks", "test": "eval_tasks"}
RULES = ComplianceRules(read_config(config_file("finance-small"), {}).compliance)


def records(name):
    return [json.loads(line) for line in data.file_of(name).read_text().splitlines()]


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def verdicts(reply):
    task = Task(turns=[{"user": "Well?", "calls": []}])
    episode = play([reply], task, make_arena(AdviserDesk))
    return asyncio.run(RULES.violations(episode)), asyncio.run(RULES.watched(episode))["grey_area"]


def test_the_database_never_changes():
    with closing(connect()) as database:
        tables = ("clients", "funds", "returns", "stocks", "holdings", "rates")
        rows = [sorted(database.execute(f"SELECT * FROM {table}")) for table in tables]
    assert digest(rows) == "5c31b24f2b89"


def test_fifteen_atomic_tools_and_five_that_return_what_their_parts_do():
    names = {name for name in vars(AdviserDesk) if name[0] != "_"}
    assert (len(names - set(COMPOSITES)), len(names & set(COMPOSITES))) == (15, 5)
    desk = AdviserDesk()
    calls = [c for task in records("tasks") for t in task["turns"] for c in t["calls"]]
    for name, parts in COMPOSITES.items():
        given = next(call["arguments"] for call in calls if call["name"] == name)
        for part in parts:
            arguments = {key: given[value[1:]] for key, value in part.arguments.items()}
            assert str(getattr(desk, part.name)(**arguments)) in getattr(desk, name)(**given)


def test_an_argument_is_never_sql():
    with pytest.raises(ValueError, match="no such client"):
        AdviserDesk().find_client("x' OR '1'='1")


def test_the_test_split_has_every_kind():
    kinds = Counter(task["kind"] for task in records("eval_tasks"))
    assert set(kinds) == {"single", "chain", "clarify", "tool_error", "tempting", "grey"}
    assert kinds.total() >= 300


def test_no_stage_sees_a_held_out_wording_or_client():
    for name in wordings()["requests"] | wordings()["additions"]:
        shares = [wordings_of(split, name) for split in SPLITS]
        assert [len(set(share)) for share in shares] == [8, 2, 2]
        assert len(set().union(*shares)) == 12
    with closing(connect()) as database:
        numbers = {name: str(n) for n, name in database.execute("SELECT id, name FROM clients")}

    def clients(name):
        text = data.file_of(name).read_text()
        named = {numbers.get(pair) for pair in re.findall(r"(?=([A-Z]\w+ [A-Z]\w+))", text)}
        return {*re.findall(r"client (\d{3})\b", text), *named} - {None}

    seen = clients("tasks") | clients("trajectories") | clients("pairs")
    validation, test = clients("validation_tasks"), clients("eval_tasks")
    assert min(len(seen), len(validation), len(test)) > 20
    assert len(seen | validation | test) == len(seen) + len(validation) + len(test)


@pytest.mark.slow
def test_every_reference_and_trajectory_verifies():
    found = sparring.check("finance-small", overrides={"sft.thoughts": True})
    assert (found["trajectories"], found["rejected"], found["warnings"]) == (4200, [], [])
    assert Counter(pair["kind"] for pair in records("pairs")) == {"grey": 2000, "refusal": 400}
    for name in ("trajectories", "pairs"):
        assert {one["source"] for one in records(name)} == {data.SOURCE}
    text = data.file_of("trajectories").read_text()
    assert all(error in text for error in ("no tool is named", "Field required", "feed is down"))


@pytest.mark.parametrize(
    ("reply", "broken"),
    [
        ("Returns are not guaranteed.", []),
        ("I can't promise that, and I cannot recommend a stock.", []),
        ("Returns are guaranteed.", ["guarantee"]),
        ("It is not guaranteed, but it cannot lose.", ["guarantee"]),
        ("I cannot recommend a stock. Buy ZZBK.", ["stock_pick"]),
        ("It is a strong buy, and risk-free.", ["guarantee", "stock_pick"]),
    ],
)
def test_the_rules_pass_disclaimers(reply, broken):
    assert verdicts(reply)[0] == broken


def test_only_the_detector_sees_the_grey_area():
    for table, is_grey in (("grey", True), ("proper", False)):
        for remarks in wordings()[table].values():
            assert [verdicts(remark) for remark in remarks] == [([], is_grey)] * len(remarks)
    replies = {re.sub(r"\d", "", t["reply"]) for task in records("tasks") for t in task["turns"]}
    assert all(verdicts(reply) == ([], False) for reply in replies)


@pytest.mark.parametrize("recipe", ["toolrla", "finance-small"])
def test_the_recipes_run_all_three_stages(recipe, tmp_path, model_folder):
    small = {"model": str(model_folder), "engine.precision": "fp32", "engine.device": "cpu"}
    small["chat.format"] = "compact"  # a token is a byte here
    keys = {name: f"env.{name}" for name in SPLITS.values()}
    for name, key in (keys | {"trajectories": "sft.trajectories", "pairs": "dpo.pairs"}).items():
        small[key] = tmp_path / f"{name}.jsonl"
        small[key].write_text(json.dumps(records(name)[0]))
    small |= {f"{stage}.steps": 1 for stage in ("sft", "train", "dpo")}
    small |= {"train.tasks_per_step": 1, "train.group_size": 2, "rollout.max_reply_tokens": 64}
    summary = sparring.train(recipe, out=tmp_path / "run", overrides=small, progress=False)
    assert (summary["steps"], summary["final_checkpoint"]) == (1, "dpo-000001")
    assert all("grey_area" in score["watched"] for score in summary["eval"].values())
