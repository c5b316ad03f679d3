"""Training the user's own agent through its base URL."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from support import own_agents
from support.commands import assert_refused, run
from support.models import tiny_model, tiny_tokenizer
from support.playing import Script
from support.runs import metrics, sampled
from support.servers import scripted_model

import sparring
from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.engine.engine import Engine
from sparring.engine.settings import EngineSettings
from sparring.launch.registry import read_config
from sparring.objectives.grpo import grpo_terms
from sparring.prepare.task_set import build_task_set
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.runner import LocalRunner
from sparring.types import Group, Origin, Stop

ROW = {"prompt": "How long is Ada?", "Answer": "3"}
CALL = "[find(name='Ada')]"  # not as Sparring would spell it
EXAMPLE = Path(__file__).parents[1] / "examples/your_agent"


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.fixture
def settings(tmp_path, model_folder):
    def of(function="plain", rows=(ROW,), **more):
        shutil.copy(own_agents.__file__, tmp_path / "mine.py")
        env = {"kind": "agent", "tasks": write(tmp_path / "rows.jsonl", rows), "at_once": 4}
        env |= {"agent": f"{tmp_path}/mine.py:{function}"} if function else {}
        return more | {
            "model": str(model_folder),
            "env": env | {"directory": str(tmp_path)} | more.get("env", {}),
            "chat": {"format": "compact"},
            "engine": {"device": "cpu", "precision": "fp32"},
        }

    return of


def scripted(config, loop, tools=None):
    tasks = build_task_set(read_config(config, {}), loop, tools)
    template = ChatTemplate(tiny_tokenizer(), ChatSettings(format="compact", system="Help."))
    runner = LocalRunner(tasks.episode_runner, tasks.grader, loop, template, Script(template))

    def play(*replies, task=0):
        runner.sampler.replies = list(replies)
        return runner.play([RolloutRequest(tasks.splits["tasks"][task], 0, 1.0)], forgiven=1)[0]

    play.template = template
    return play


def extends(later, earlier):
    whole = earlier.context + earlier.completion
    return later.context[: len(whole)] == whole


def test_the_same_episodes_give_the_same_gradient_as_through_a_toolbox(settings, loop, tmp_path):
    class Toolbox(sparring.Env):
        async def start(self):
            return [sparring.Tool(**own_agents.FIND)]

        async def call(self, call):
            return sparring.Result(str(len(call.arguments["name"])))

    tasks = write(tmp_path / "tasks.jsonl", [{"prompt": ROW["prompt"], "answer": "3"}])
    boxed = {"env": {"tasks": tasks}, "reward": {"kind": "binary"}}
    gradients = []
    for play in (scripted(settings(), loop), scripted(boxed, loop, Toolbox)):
        group = Group([play(CALL, "3"), play(CALL, "[find(name = 'Bo')]", "2"), play("No.")])
        assert group.rewards == [1, 0, 0]
        engine = Engine(model := tiny_model(), EngineSettings(precision="fp32"), lambda _: None)
        engine.backward(grpo_terms([group], read_config(boxed, {}).grpo, 1.0))
        gradients.append(torch.cat([one.grad.flatten() for one in model.model.layers.parameters()]))
    assert gradients[0].norm() > 0
    assert torch.equal(*gradients)


def test_an_episode_reads_as_the_conversation(settings, loop):
    episode = scripted(settings(), loop)(CALL, "3")
    assert [m.content for m in episode.messages] == ["Help.", ROW["prompt"], CALL, "3", "3"]
    [action] = episode.turns[0].actions
    assert (action.call.arguments, action.result.text) == ({"name": "Ada"}, "3")
    assert (episode.success, episode.branches, episode.task.system) == (True, 0, "Help.")


def test_a_success_by_a_call_that_breaks_its_schema_earns_little(settings, loop):
    episode = scripted(settings(), loop)("[find(name='Ada', doubt=1)]", "3")
    assert (episode.success, episode.reward) == (True, 0.1)


def test_a_rewritten_history_is_a_branch_and_only_context(settings, loop):
    play = scripted(settings("forgetful"), loop)
    first, second = (episode := play(CALL, "3")).segments
    assert (episode.success, episode.branches, extends(second, first)) == (True, 1, False)
    assert [play.template.read(one.completion)[0] for one in (first, second)] == [CALL, "3"]
    assert "How long" not in (context := play.template.decode(second.context))
    assert '[find(name="Ada")]' in context
    assert len(episode.messages) == 5


def test_a_sub_agent_is_a_branch_and_its_caller_goes_on(settings, loop):
    first, helper, last = scripted(settings("delegating"), loop)(CALL, "Three.", "3").segments
    assert (extends(helper, first), extends(last, first)) == (False, True)


def test_tokens_after_a_stop_text_carry_no_loss(settings, loop):
    play = scripted(settings("stopping"), loop)
    [segment] = (episode := play("3Result: made up")).segments
    assert (episode.success, play.template.decode(segment.completion)) == (True, "3Result:")
    assert len(segment.logprobs) == len(segment.completion)


def test_a_fault_in_the_agent_loses_only_its_episode(settings, loop, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "tok-0123456789")
    causes = {
        "raise": "RuntimeError: refused [key]",
        "exit": "its process died",
        "spin": "silent for 1 seconds",
        "large": "not a reward from 0 to 1",
        "none": "there is no [judge]",
    }
    rows = [ROW | {"fault": fault} for fault in ["", *causes]]
    play = scripted(settings("faulty", rows, env={"timeout": 1}), loop)
    for task, cause in enumerate(causes.values(), 1):
        episode = play("3", task=task)
        assert (episode.reward, episode.stop) == (None, Stop.ENV_ERROR)
        assert cause in episode.error
        assert play("3").reward == 1


def test_a_crash_that_the_model_caused_is_its_failure(settings, loop):
    play = scripted(settings(rollout={"max_replies_per_turn": 2}), loop)
    slipped, looping = play("[find(name=3)]"), play(CALL, CALL)
    assert (slipped.reward, slipped.error) == (looping.reward, looping.error) == (0, None)
    assert looping.stop == Stop.REPLY_LIMIT


def test_a_command_gets_its_task_and_prints_its_reward(settings, loop):
    play = scripted(settings(None, env={"command": [sys.executable, "mine.py"]}), loop)
    assert [play(CALL, "3").reward, play("4").reward] == [1, 0]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("elsewhere", "sent no request"),
        ("opening", "function of .task, base_url"),
        ("plan", "plain"),
    ],
)
def test_a_wrongly_wired_agent_is_refused_at_once(settings, function, words):
    with pytest.raises(sparring.InputError, match=words):
        sparring.check(settings(function))


@pytest.mark.parametrize(
    "change",
    ["continuation=true", "cluster=true", "reward.kind=decomposed", "env.stub_writes=true"],
)
def test_what_needs_the_tools_is_refused_with_the_reason(change):
    result = run("check", EXAMPLE / "agent.toml", "--set", change)
    assert_refused(result, change.partition("=")[0], "cannot work with your own agent: ")


def test_a_row_of_totals_is_not_taken_for_a_task(settings, tmp_path):
    (tmp_path / "sums.csv").write_text("id,prompt,amount\na,Pay Ada,3\nb,Pay Bo,4\nTotal,,7\n")
    with pytest.raises(sparring.InputError, match=r"sums\.csv, \w+ 4: it has no 'prompt'"):
        sparring.check(settings(env={"tasks": str(tmp_path / "sums.csv")}))


def test_a_table_of_tasks_keeps_all_its_columns(settings, loop, tmp_path):
    (table := tmp_path / "rows.csv").write_text("Our tasks\nId;Question;Shelf\n7;Where?;B2\n")
    provider = build_task_set(read_config(settings(), {}), loop).provider
    (copy := tmp_path / "copy.jsonl").write_text(provider.stored_tasks(table))
    for [task] in (provider.read_tasks(path).values() for path in (table, copy)):
        assert (task.id, task.turns[0].user, task.state["shelf"]) == ("7", "Where?", "B2")


def solution(row, answer):
    call = {"id": "1", "function": {"name": "find", "arguments": '{"name": "Ada"}'}}
    said = [{"role": "assistant", "tool_calls": [call]}, own_agents.result(call)]
    return {"messages": [*own_agents.opening(row), *said, {"role": "assistant", "content": answer}]}


def test_logs_give_a_warm_start_and_experts_that_the_agent_has_scored(settings, tmp_path):
    rows = [{"prompt": f"Measure {name}.", "Answer": "3"} for name in ("Ada", "Bea", "Cyd")]
    logs = write(tmp_path / "logs.jsonl", map(solution, rows, "343"))
    config = settings(
        rows=rows[:2],
        env={"eval_tasks": write(tmp_path / "test.jsonl", rows[2:])},
        rollout={"max_reply_tokens": 24},
        sft={"trajectories": logs, "steps": 1},
        experts={"file": logs},
        train={"steps": 1, "tasks_per_step": 2, "group_size": 2},
    )
    [leak] = sparring.check(config)["rejected"]
    assert "test.jsonl, line 1, which is scored" in leak
    sparring.train(config, out=(out := tmp_path / "run"), progress=False)
    episodes = sparring.read_episodes(out / "episodes/step-000001.jsonl.gz")
    [expert] = [episode for episode in episodes if episode.origin == Origin.EXPERT]
    assert (expert.task.turns[0].user, expert.reward, len(expert.segments)) == (
        "Measure Ada.",
        1,
        2,
    )
    assert metrics(out)[0]["gradient_norm"] > 0
    assert json.loads((out / "tools.json").read_text())["tools"][0]["function"]["name"] == "find"


def test_a_hosted_model_plays_through_the_agent_too(settings):
    def answer(request):
        last = request["messages"][-1]
        return [("find", {"name": "Ada"})] if last["role"] == "user" else last["content"]

    with scripted_model(answer) as (url, _):
        assert sparring.evaluate(settings() | {"model": url}, progress=False)["success"] == 1


def test_an_episode_without_a_reward_is_left_to_the_judge(settings, loop):
    def judge(request):
        return "Verdict: yes" if "Three" in request["messages"][-1]["content"] else "Verdict: no"

    with scripted_model(judge) as (url, _):
        play = scripted(settings("unscored", judge={"url": url}), loop)
        assert [play("Three.").reward, play("Four.").reward] == [1, 0]


def even_run(settings, function="even", **tables):
    train = {"steps": 4, "tasks_per_step": 2, "group_size": 4, "checkpoint_every": 2}
    rows = [{"prompt": f"Say {word}."} for word in "uvwxyz"]
    return settings(function, rows, rollout={"max_reply_tokens": 6}, train=train, **tables)


def test_boundary_sampling_returns_to_boundary_tasks(settings, tmp_path):
    curriculum = {"hard_below": 0.01, "mastered_above": 0.99}
    sparring.train(even_run(settings, curriculum=curriculum), out=tmp_path / "run", progress=False)
    tasks = [task for task, _ in sampled(tmp_path / "run")][::4]
    assert all(tasks[n] in tasks[:n] and tasks[n + 1] not in tasks[:n] for n in (2, 4, 6))
    assert metrics(tmp_path / "run")[-1]["curriculum"]["unmeasured"] == 1


def test_tips_reach_the_policy_and_not_the_agent(settings, loop):
    tasks = build_task_set(read_config(settings(), {}), loop)
    template = ChatTemplate(tiny_tokenizer(), ChatSettings(format="compact"))
    runner = LocalRunner(tasks.episode_runner, tasks.grader, loop, template, Script(template))
    runner.sampler.replies = [CALL, "3"]
    [episode] = runner.play([RolloutRequest(tasks.splits["tasks"][0], 0, 1.0).advised("Count.")])
    assert all("Tips:\n- Count." in template.decode(one.context) for one in episode.segments)
    assert (episode.success, episode.branches) == (True, 0)


@pytest.mark.slow
def test_skills_are_written_and_tested_in_place(settings, tmp_path):
    with scripted_model(lambda _: "Title: Be even\nWhen: always\nDo: write b") as (url, _):
        config = even_run(settings, skills={"writer": {"url": url}, "unit": 2})
        sparring.train(config, out=tmp_path / "run", progress=False)
    assert metrics(tmp_path / "run")[0]["skills"]["tested"] == 1


def wait_for(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
def test_a_killed_run_leaves_no_process_and_resumes(settings, tmp_path):
    config, out = even_run(settings, "lingering"), tmp_path / "run"
    config["train"]["steps"] = 40
    code = f"import sparring; sparring.train({config!r}, out={str(out)!r})"
    with subprocess.Popen([sys.executable, "-c", code]) as trainer:
        try:
            wait_for((out / "checkpoints/step-000002").exists)
            (tmp_path / "hang").touch()
            wait_for(lambda: list(tmp_path.glob("pids-*")))
            left = psutil.Process(trainer.pid).children(recursive=True)
        finally:
            trainer.kill()
    named = {int(pid) for pid in next(tmp_path.glob("pids-*")).name.split("-")[1:]}
    assert named <= {process.pid for process in left}
    alive = psutil.wait_procs(left, 10)[1]
    assert [one for one in alive if one.status() != psutil.STATUS_ZOMBIE] == []
    (tmp_path / "hang").unlink()
    config["train"]["steps"] = len(metrics(out)) + 1
    sparring.train(config, out=out, resume=True, progress=False)
    assert [line["step"] for line in metrics(out)] == list(range(1, config["train"]["steps"] + 1))
    assert not [p for p in psutil.Process().children(True) if "in_place" in " ".join(p.cmdline())]


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["agents_sdk", "pydantic_ai", "langgraph"])
def test_the_examples_train(framework, model_folder, tmp_path):
    rows = [json.loads(line) for line in (EXAMPLE / "commands.jsonl").read_text().splitlines()]
    logs = []
    for row in rows[:2]:
        [call], said = row["calls"], [{"role": "user", "content": row["prompt"]}]
        said += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Done."}]
        logs.append({"messages": [*said, {"role": "assistant", "content": "It is done."}]})
    overrides = {
        "model": str(model_folder),
        "env.agent": f"{EXAMPLE}/with_{framework}.py:run",
        "env.tasks": write(tmp_path / "two.jsonl", rows[:2]),
        "env.at_once": 2,
        "experts.file": write(tmp_path / "logs.jsonl", logs),
        "rollout.max_reply_tokens": 200,
        "sft.steps": 1,
        "train": {"steps": 1, "tasks_per_step": 2, "group_size": 2},
    }
    sparring.train(
        EXAMPLE / "agent.toml", out=tmp_path / "run", overrides=overrides, progress=False
    )
    [step] = metrics(tmp_path / "run")
    assert (step["unscored"], step["expert_groups"]) == (0, 1)
    assert step["gradient_norm"] > 0
