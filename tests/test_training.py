"""Whole runs on a tiny model."""

import json
from statistics import fmean

import pytest
import torch
import transformers
from support.playing import Shop
from support.runs import metrics, outcome, sampled, tensors

import sparring


def train(project, name="run", **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    summary = sparring.train(project, out=project.parent / name, overrides=overrides)
    return project.parent / name, summary


def test_the_run_folder_holds_what_the_contract_says(project):
    run, summary = train(project)
    assert json.loads((run / "summary.json").read_text()) == {"format_version": 1} | summary
    assert {stage: score["tasks"] for stage, score in summary["eval"].items()} == {
        "base": 1,
        "sft": 1,
        "final": 1,
    }
    assert summary["seconds"] > 0 < summary["peak_memory_mb"]
    lines = metrics(run)
    assert [(line["step"], line["rollouts"]) for line in lines] == [(n, 4) for n in (1, 2, 3, 4)]
    assert all(0 < line["tokens_computed"] < line["tokens_flat"] for line in lines)
    assert all(sum(line["stops"].values()) == 4 for line in lines)
    episodes = sparring.read_episodes(run / "episodes/step-000001.jsonl.gz")
    assert fmean(episode.reward for episode in episodes) == lines[0]["reward"]
    suffixes = {path.suffix for path in run.glob("checkpoints/*/*")}
    assert suffixes == {".json", ".safetensors", ".jinja"}


def test_rl_raises_the_reward(project):
    run, _ = train(
        project,
        sft=False,
        train__steps=25,
        train__group_size=16,
        train__learning_rate=0.01,
        train__checkpoint_every=25,
    )
    rewards = [line["reward"] for line in metrics(run)]
    assert fmean(rewards[-5:]) > fmean(rewards[:5]) + 0.15


def test_the_plain_path_trains_the_same(project):
    tree, plain = (train(project, path, engine__path=path)[0] for path in ("auto", "plain"))
    assert sampled(tree) == sampled(plain)
    norms = [[line["gradient_norm"] for line in metrics(run)] for run in (tree, plain)]
    assert norms[0] == pytest.approx(norms[1], rel=1e-3)


@pytest.mark.parametrize(
    "switch",
    [{"seed": 1}, {"grpo__beta": 1.0}, {"grpo__advantage": "rloo"}, {"train__updates_per_step": 2}],
)
def test_switches_change_the_result(project, switch):
    assert tensors(train(project, "changed", **switch)[0]) != tensors(train(project)[0])


def test_the_best_checkpoint_is_kept_beside_the_last_and_is_the_result(project):
    held_out_rewards = iter([0, 0, 0.1, 0.9, 0.2])  # base, SFT, then steps 0, 2 and 4

    def reward(episode):
        if episode.task.state:
            return next(held_out_rewards, 0.0)
        return sum(episode.segments[0].completion)

    run = project.parent / "run"
    summary = sparring.train(
        project, out=run, reward=reward, overrides={"eval.shuffle_tools": True}
    )
    assert sorted(path.name for path in run.glob("checkpoints/*")) == ["step-000002", "step-000004"]
    assert summary["final_checkpoint"] == "step-000002"
    [final] = sparring.read_episodes(run / "episodes/eval-step-000002.jsonl.gz")
    [best] = sparring.read_episodes(run / "episodes/eval-validation-step-000002.jsonl.gz")
    assert final.segments == best.segments


def test_validation_shuffles_the_tools_and_held_out_scores_do_not(project):
    task = (project.parent / "test.jsonl").read_text()
    (project.parent / "test.jsonl").write_text("\n".join([task] * 64))
    run, _ = train(project, sft=False, train__steps=0, seed=3)  # whose two orders differ
    prompts = [
        {e.segments[0].context for e in sparring.read_episodes(run / f"episodes/{name}.jsonl.gz")}
        for name in ("eval-validation-step-000000", "eval-base")
    ]
    assert [len(distinct) for distinct in prompts] == [2, 1]


def test_redraws_replace_uninformative_groups_within_a_bound(project):
    def only_one_task_varies(episode):
        return sum(episode.segments[0].completion) if episode.task.id == "task-1" else 0

    run = project.parent / "run"
    sparring.train(project, out=run, reward=only_one_task_varies, overrides={"train.redraws": 2})
    drawn = [task for task, _ in sampled(run)[::4]]
    assert sorted(drawn[:4]) == sorted(drawn[4:8]) == sorted(set(drawn))
    lines = metrics(run)
    assert len(drawn) > len(lines)
    for line in lines:
        assert line["rollouts"] == 12 or (line["rollouts"] < 12 and line["gradient_norm"] > 0)


def test_a_run_stands_alone_for_eval_and_as_a_model(project):
    run, summary = train(project)
    train(project, "next", model=str(run), sft=False, train__steps=0)
    (project.parent / "test.jsonl").unlink()
    score = sparring.evaluate(run)
    assert score["reward"] == summary["eval"]["final"]["reward"]
    assert outcome(project.parent / "next")[3]["base"] == summary["eval"]["final"]
    model = transformers.AutoModelForCausalLM.from_pretrained(run / "checkpoints/step-000004")
    assert model.dtype == torch.float32


def test_tools_and_rewards_as_objects(project, model_folder, monkeypatch):
    monkeypatch.chdir(project.parent)
    config = {
        "model": str(model_folder),
        "env": {"tasks": "train.jsonl"},
        "rollout": {"max_reply_tokens": 4},
        "train": {"steps": 1},
    }
    runs = [sparring.train(config, tools=Shop, reward=lambda _: 0.25) for _ in range(2)]
    assert [summary["run"] for summary in runs] == ["runs/run", "runs/run-2"]
    assert (runs[0]["eval"]["final"]["reward"], runs[0]["held_out"]) == (0.25, False)
    with pytest.raises(sparring.InputError, match="Pass reward= again"):
        sparring.evaluate("runs/run", tools=Shop)
