"""The four methods in one run."""

import json
from itertools import combinations
from statistics import fmean

import psutil
import pytest
import torch
from support.methods import METHODS, make_literate, with_methods
from support.models import save_terse, tiny_model, tiny_tokenizer
from support.plugins import at_each_step, keeping, stopping
from support.runs import metrics, outcome

import sparring
from sparring.engine.loading import load_model
from sparring.objectives.advantages import advantages
from sparring.rewards.scoring import Grader
from sparring.rollout.runner import LocalRunner
from sparring.runs.folder import RunFolder
from sparring.training.interrupts import Interrupted

BRIEF = {"sft": False, "train.steps": 2, "train.tasks_per_step": 2, "train.checkpoint_every": 1}
EVERY_SUBSET = [  # each pair is among all four
    pytest.param(subset, marks=[pytest.mark.slow] * (size in (2, 3)), id="+".join(subset) or "none")
    for size in range(5)
    for subset in combinations(METHODS, size)
]


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    return save_terse(tiny_model(), tiny_tokenizer(), tmp_path_factory.mktemp("terse"), 5)


@pytest.fixture(autouse=True)
def literate(monkeypatch):
    make_literate(monkeypatch)


@pytest.fixture
def lucky(monkeypatch):
    """A random model earns nothing, and would not be changed by a step."""
    grade = Grader.grade

    async def varied(grader, episode):
        await grade(grader, episode)
        episode.reward += episode.segments[0].completion[0] % 5 / 100
        episode.reward += episode.success  # or no expert would beat a group
        episode.progress = max(episode.progress, len(episode.tips) / 4)

    monkeypatch.setattr(Grader, "grade", varied)


@pytest.fixture
def scripted_step(project, model_folder, monkeypatch):
    """Plays one group, which scores as told, batch by batch. Returns what each part saw."""

    def step(methods, scores, changes):
        play, batches = LocalRunner.play, []

        def scored(runner, attempts, **options):
            episodes = play(runner, attempts, **options)
            told = scores.pop(0) if attempts[0].temperature else [0] * len(episodes)
            for episode, score in zip(episodes, told, strict=True):
                episode.progress, episode.reward = score, 3 * score - 2  # on another scale
            return episodes

        monkeypatch.setattr(LocalRunner, "play", scored)
        overrides = with_methods(project.parent, model_folder, methods) | BRIEF
        overrides |= {"train.steps": 1, "train.tasks_per_step": 1, "reward.kind": "progress"}
        out = project.parent / "run"
        sparring.train(
            project, out=out, overrides=overrides | changes | keeping(batches), progress=False
        )
        assert not scores
        found = [
            [round(one, 4) for one in advantages(group.rewards)] for group in batches[0].groups
        ]
        state = json.loads((RunFolder(out).checkpoints.last() / "curriculum.json").read_text())
        measured = [one for member in state["pool"]["members"].values() for one in member["recent"]]
        return fmean(measured), metrics(out)[0].get("skills"), found

    return step


def test_the_pool_and_the_utility_see_the_base_half_before_its_continuation(scripted_step):
    scores = [[0, 0, 0, 0.5], [1, 0.5, 0.5, 0], [1]]
    changes = {"train.group_size": 8, "experts": False}
    measured, skills, found = scripted_step(("rods", "sapo", "david"), scores, changes)
    assert (measured, skills["utility"]) == (0.125, 0.375)
    assert found == [[1.3056, -0.7833, -0.7833, 0.2611], [1.2247, 0, 0, -1.2247]]


@pytest.mark.parametrize(
    ("shared", "expected"), [(False, [[0] * 4] * 2), (True, [[-0.9354] * 4 + [0.9354] * 4])]
)
def test_a_tips_effect_is_no_actions_credit(scripted_step, shared, expected):
    changes = {"train.group_size": 8, "skills.shared_baseline": shared}
    _, skills, found = scripted_step(("rods", "sapo"), [[0] * 4, [1] * 4], changes)
    assert (skills["utility"], found) == (1, expected)


def test_the_pool_does_not_count_an_expert(scripted_step):
    changes = {"train.group_size": 5, "experts.always": True, "continuation": False}
    measured, _, found = scripted_step(("rods", "david"), [[0] * 4], changes)
    assert (measured, found) == (0, [[-0.4472] * 4 + [1.7889]])


@pytest.mark.usefixtures("lucky")
@pytest.mark.parametrize("methods", EVERY_SUBSET)
def test_every_combination_trains_and_resumes_exactly(project, model_folder, methods):
    def train(name, **options):
        sparring.train(project, out=project.parent / name, overrides=overrides, **options)
        return project.parent / name

    overrides = with_methods(project.parent, model_folder, methods, ("Mia", "Tom")) | BRIEF
    overrides["train.group_size"] = 8 if "sapo" in methods else 4  # four base rollouts measure
    unbroken = train("unbroken")
    overrides |= stopping(Interrupted, 2)
    with pytest.raises(Interrupted):
        train("resumed")
    assert outcome(train("resumed", resume=True)) == outcome(unbroken)

    first, last = metrics(unbroken)
    assert first["gradient_norm"] > 0 < last["gradient_norm"]
    at_work = {
        "rods": last.get("curriculum", {}).get("synthetic"),
        "toolrla": "correctness" in last["reward_parts"] and "dpo" in RunFolder(unbroken).summary(),
        "sapo": last.get("skills", {}).get("tested"),
        "david": last["expert_groups"] and last["continuations"],
    }
    assert {name for name in METHODS if at_work[name]} == set(methods)


def test_with_every_method_off_the_loss_is_plain_grpos(project, model_folder):
    """Written out without the engine. The loss begins at zero, so a second update is compared."""
    overrides = BRIEF | {"train.steps": 1, "train.updates_per_step": 2, "train.max_grad_norm": 1e9}
    sparring.train(project, out=(out := project.parent / "run"), overrides=overrides)
    episodes = sparring.read_episodes(out / "episodes/step-000001.jsonl.gz")
    rewards = torch.tensor([episode.reward for episode in episodes]).view(2, 4)
    gains = ((rewards - rewards.mean(1, True)) / (rewards.std(1, keepdim=True) + 1e-6)).flatten()
    model = load_model(str(model_folder))
    model.get_input_embeddings().requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, betas=(0.6, 0.99))

    def logprobs(episode):
        [one] = episode.segments
        logits = model(torch.tensor([one.context + one.completion])).logits[0]
        table = (logits[len(one.context) - 1 : -1] / 0.9).log_softmax(1)
        return table[range(len(table)), one.completion]

    old = [logprobs(episode).detach() for episode in episodes]
    for _ in range(2):
        ratios = [(logprobs(one) - before).exp() for one, before in zip(episodes, old, strict=True)]
        pairs = zip(ratios, gains, strict=True)
        loss = -sum(torch.min(r * a, r.clamp(0.8, 1.2) * a).mean() for r, a in pairs) / 8
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss.item() < -0.01
    assert metrics(out)[0]["loss"] == pytest.approx(loss.item(), abs=1e-4)


@pytest.mark.long
@pytest.mark.usefixtures("lucky")
def test_memory_is_flat_over_300_steps_of_all_four(project, model_folder):
    resident = []
    overrides = with_methods(project.parent, model_folder) | BRIEF
    overrides |= {"train.steps": 300, "train.group_size": 8, "train.checkpoint_every": 20}
    overrides |= {"curriculum.capacity": 16, "skills.capacity": 8, "train.learning_rate": 1e-5}
    overrides |= at_each_step(lambda _: resident.append(psutil.Process().memory_info().rss / 2**20))
    sparring.train(project, out=(out := project.parent / "run"), overrides=overrides)
    lines = metrics(out)
    assert sum(line["curriculum"].get("injected", 0) for line in lines[200:])
    assert sum(line["skills"]["promoted"] for line in lines[200:])
    hundreds = [fmean(resident[start : start + 100]) for start in (0, 100, 200)]
    print("Resident MB in each hundred steps:", *(f"{one:.1f}" for one in hundreds))
    assert hundreds[2] < 1.01 * hundreds[1]
