"""The judge that ranks a group's episodes, and helper models that run here."""

import json

import pytest
from support.runs import metrics
from support.servers import scripted_model

import sparring
from sparring.llm import Completion
from sparring.rewards.ranking import RankingJudge, agreement
from sparring.types import Episode, Group, Message, Task, Turn

TASK = Task(turns=[Turn(user="Count.", answer="3")])


class ByLength:
    def __init__(self, says=json.dumps):
        self.says, self.seen = says, []

    async def reply(self, messages, **_):
        self.seen.append(shown := json.loads(messages[-1].content.rpartition("\n\n")[0]))
        scores = {
            name: len(one[0]["assistant"]) for name, one in shown.items() if name != "opening"
        }
        return Completion(self.says(scores), [], False, 1)


def group_of(*replies, outcomes=None):
    said = [[Message("user", "Count."), Message("assistant", reply)] for reply in replies]
    marks = zip(said, outcomes or [0] * len(said), strict=True)
    return Group([Episode(TASK, messages=one, reward=mark, progress=mark) for one, mark in marks])


def rank(group, model, loop, seed=0):
    loop.submit(RankingJudge(model, []).rank(group, seed)).result()
    return group.rewards


def test_scores_go_back_to_their_episodes_whatever_the_order(loop):
    model = ByLength(lambda scores: f"Here: ```json\n{json.dumps(scores)}\n```")
    for seed in range(8):
        assert rank(group_of("a", '"}], x', "a", "abc"), model, loop, seed) == [0.1, 0.6, 0.1, 0.3]
    assert len({json.dumps(shown) for shown in model.seen}) > 2
    assert all(len(shown) == 4 and shown["opening"] == [{"user": "Count."}] for shown in model.seen)


def test_equal_episodes_need_no_judge_and_lost_ones_stay_lost(loop):
    group, model = group_of("a", "a", "b", outcomes=[1, 1, None]), ByLength()
    assert (rank(group, model, loop), model.seen) == ([0.5, 0.5, None], [])


@pytest.mark.parametrize(
    "text", ["The first.", '{"attempt_1": 3}', '{"attempt_1": 3, "attempt_2": 11}']
)
def test_a_group_without_scores_is_left_out(loop, text):
    assert rank(group := group_of("a", "b"), ByLength(lambda _: text), loop) == [None, None]
    assert "the judge failed" in group.episodes[0].error


def test_agreement_counts_pairs_with_unequal_outcomes(loop):
    rank(group := group_of("aaa", "bb", "cc", "d", outcomes=[0, 0, 1, 0]), ByLength(), loop)
    assert agreement([group]) == (0.5, 3)


def test_a_run_learns_from_the_ranking_alone_and_check_measures_the_judge(project, tmp_path):
    (tmp_path / "odd.py").write_text(
        "import sparring\n"
        "class Idle(sparring.Env):\n"
        "    async def start(self): return []\n"
        "    async def call(self, call): raise NotImplementedError\n"
        "class Odd(sparring.EnvProvider):\n"
        "    def make(self, task): return Idle(task)\n"
        "    def verdict(self, episode):\n"
        "        return False, ord((episode.messages[1].content or 'a')[0]) % 2\n"
    )

    def judge(request):
        shown = json.loads(request["messages"][-1]["content"].rpartition("\n\n")[0])
        firsts = {name: one[0].get("assistant") or "a" for name, one in shown.items()}
        return json.dumps({name: ord(text[0]) % 2 * 7 for name, text in firsts.items()})

    with scripted_model(judge) as (url, _):
        overrides = {"env.kind": f"{tmp_path}/odd.py:Odd", "reward.kind": "ranking", "sft": False}
        overrides |= {"judge.url": url, "train.steps": 1, "train.tasks_per_step": 2}
        project.write_text(project.read_text().replace('tools = "shop.py:Shop"', ""))
        assert "untested" in sparring.check(project, overrides=overrides)["warnings"][-1]
        probe = sparring.check(project, overrides=overrides, probe=True, progress=False)["probe"]
        sparring.train(project, out=tmp_path / "run", overrides=overrides, progress=False)
    assert probe["judge_pairs"] > 0
    assert probe["judge_agreement"] > 0.7
    [step] = metrics(tmp_path / "run")
    assert (list(step["reward_parts"]), step["gradient_norm"] > 0) == (["rank"], True)


def test_a_local_judge_ranks(project, model_folder, tmp_path):
    overrides = {
        "reward.kind": "ranking",
        "judge.model": str(model_folder),
        "judge.max_tokens": 400,
    }
    overrides |= {"sft": False, "train.steps": 1}
    sparring.train(project, out=tmp_path / "run", overrides=overrides, progress=False)
    [step] = metrics(tmp_path / "run")
    assert (list(step["reward_parts"]), step["unscored"]) == (["rank"], 0)
