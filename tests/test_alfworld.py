"""The `alfworld` environment. Playing needs the extra and the published games."""

import json
import tarfile
from collections import Counter

import psutil
import pytest
from support.data import published
from support.playing import play_in, results

import sparring
from sparring.envs.games.alfworld.games import KINDS, game_tasks, read_games
from sparring.envs.games.settings import GameSettings
from sparring.launch.registry import read_config
from sparring.prepare.task_set import build_task_set
from sparring.rollout.loop import BackgroundLoop

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def games():
    pytest.importorskip("alfworld", reason="needs the alfworld extra")
    return {"data": published("alfworld/alfworld_games.tar.gz")}


def test_a_folder_and_its_archive_give_the_same_tasks_with_every_kind_in_turn(tmp_path):
    for split in ("valid_train", "valid_seen", "valid_unseen"):
        for kind in [*KINDS, "pick_and_place_with_movable_recep"]:
            for trial, solvable in (("a", True), ("b", True), ("c", False)):
                (folder := tmp_path / "games" / split / f"{kind}-Mug" / trial).mkdir(parents=True)
                game = {"grammar": '"rhs": "Your task is to: tidy."', "solvable": solvable}
                (folder / "game.tw-pddl").write_text(json.dumps(game))
    with tarfile.open(tmp_path / "games.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "games", "json_2.1.1")
    first, second = (game_tasks(GameSettings(data=p, held_out=6)) for p in tmp_path.glob("games*"))
    assert first == second
    assert Counter(task.kind for task in first["tasks"]) == dict.fromkeys(KINDS.values(), 2)
    kinds = [f"{rooms}/{kind}" for rooms in ("seen", "unseen") for kind in KINDS.values()]
    assert [task.kind for task in first["eval_tasks"]] == kinds
    assert first["tasks"][0].turns[0].user == "Your task is to: tidy."


@pytest.mark.parametrize("name", ["absent", "empty", "broken.tar.gz"])
def test_missing_games_are_explained(tmp_path, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.tar.gz").write_text("no archive")
    with pytest.raises(sparring.InputError, match="alfworld-download"):
        read_games(GameSettings(data=tmp_path / name))


@pytest.mark.extra
def test_the_planner_wins_a_sample_of_50_games_and_no_process_is_left(games):
    env = {"kind": "alfworld", "game": games | {"tasks": 2, "held_out": 24}}
    with BackgroundLoop() as loop:
        splits = build_task_set(read_config({"env": env}, {}), loop).splits
    scores = [ready.reference[0].state["score"] for tasks in splits.values() for ready in tasks]
    assert (len(scores), sum(scores) >= 48) == (50, True)
    assert not [one for one in psutil.Process().children() if "worker.py" in str(one.cmdline())]


@pytest.mark.extra
def test_episodes_read_as_in_the_unmodified_engine(games, loop):
    import textworld
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld.envs.pddl import PddlEnv

    settings = GameSettings(**games)
    task = game_tasks(settings)["tasks"][2]
    engine = AlfredDemangler(PddlEnv(textworld.EnvInfos(admissible_commands=True, won=True)))
    engine.load(json.loads(read_games(settings)[task.id]))
    scripts, expected = [[], []], [[], []]
    for number, (script, views) in enumerate(zip(scripts, expected, strict=True)):
        state = engine.reset()
        for step in range(12):
            options = [*state.admissible_commands, "dance"]
            script.append(options[-(7 * step + number + 1) % len(options)])
            state = engine.step(script[-1])[0]
            views.append(f"{state.feedback}\nActions: {'; '.join(state.admissible_commands)}")
    env, rollout = {"kind": "alfworld", "game": games}, {"max_replies_per_turn": 12}
    rollout["max_context_tokens"] = 100_000
    episodes = play_in(env, scripts, task, loop, call_format="plain", rollout=rollout)
    assert list(map(results, episodes)) == [[view.lstrip() for view in one] for one in expected]
    assert episodes[0].messages[0].content.startswith("You are in the middle of a room.")


@pytest.mark.extra
@pytest.mark.parametrize("recipe", ["alfworld-small", "sapo-alfworld"])
def test_the_recipes_train_and_report_seen_and_unseen_rooms(recipe, games, model_folder, tmp_path):
    small = {"model": str(model_folder), "skills.embedder": str(model_folder)}
    small |= {"env.game": games | {"tasks": 1, "held_out": 1}, "skills.max_tokens": 2}
    small |= {"rollout.max_reply_tokens": 2, "rollout.max_replies_per_turn": 2, "sft": False}
    small |= {"train.steps": 1, "train.tasks_per_step": 1, "experts": False}
    summary = sparring.train(recipe, out=tmp_path / "run", overrides=small, progress=False)
    final = summary["eval"]["final"]
    assert [*final["by_kind"], *final["by_family"]] == [
        "seen/pick",
        "unseen/pick",
        "seen",
        "unseen",
    ]
