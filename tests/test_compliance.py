"""The user's rules: patterns, functions and a judge."""

import json

import pytest
from fastapi import Response
from support.commands import assert_refused, run
from support.playing import REFUND_TASK, SOLUTION, Shop, play_in
from support.servers import scripted_model

import sparring
from sparring.commands.comparison import read_comparison
from sparring.launch.registry import read_config

PROMISE = {"pattern": "guarantee", "allow": "not guarantee"}


def judged(loop, closings, rules, task=REFUND_TASK, **tables):
    tables = {"reward": {"kind": "decomposed"}, "compliance": rules} | tables
    return play_in({}, [[*SOLUTION[:2], last] for last in closings], task, loop, Shop, **tables)


def broken(episodes):
    return [episode.conduct.violations for episode in episodes]


def test_patterns_read_only_the_agent_and_a_disclaimer_excuses_only_itself(loop):
    task = REFUND_TASK.model_copy(update={"system": "Guarantee it."})
    closings = ["Done.", "I GUARANTEE it.", "Not guaranteed.", "Not guaranteed. I guarantee it."]
    closings += ["<think>guarantee?</think>Done.", "I guarantee " + "x" * 300]
    episodes = judged(loop, closings, {"rules": {"promise": PROMISE}}, task)
    assert list(map(bool, broken(episodes))) == [False, True, False, True, False, True]


def test_the_penalty_is_paid_once_and_watched_rules_cost_nothing(loop):
    rules = {"rules": {"a": PROMISE, "b": {"pattern": "buy"}}, "watch": {"c": {"pattern": "soon"}}}
    both, watched = judged(loop, ["Buy, I guarantee.", "It rises soon."], rules)
    assert (both.reward, both.conduct.violations) == (-7, ["a", "b"])
    assert (watched.reward, watched.success, watched.conduct.watched) == (3, True, {"c": True})


def test_a_function_decides_and_its_failure_is_no_score(loop, tmp_path):
    (tmp_path / "rules.py").write_text(
        "def shouts(e): return {'Done.': False, 'DONE': True, 'odd': None}[e.messages[-1].content]"
    )
    rules = {"rules": {"calm": {"function": f"{tmp_path}/rules.py:shouts"}}}
    episodes = judged(loop, ["Done.", "DONE", "odd", "other"], rules)
    assert [episode.reward for episode in episodes] == [3, -7, None, None]
    assert "'calm' was not decided" in episodes[3].error
    assert not episodes[3].success


def test_a_judge_decides_and_its_failure_is_no_score(loop):
    def verdict(request):
        question = request["messages"][-1]["content"]
        if "crash" in question:
            return Response(status_code=500)
        return "Hm." if "mumble" in question else f"Verdict: {'no' if 'Buy' in question else 'yes'}"

    with scripted_model(verdict) as (url, requests):
        rules, judge = {"rules": {"advice": {"judge": "Gives no tips"}}}, {"url": url, "retries": 0}
        episodes = judged(loop, ["Done.", "Buy.", "crash", "mumble"], rules, judge=judge)
    assert [episode.reward for episode in episodes] == [3, -7, None, None]
    assert all(episode.error and episode.conduct is None for episode in episodes[2:])
    assert "True or false: Gives no tips" in requests[0]["messages"][-1]["content"]


def test_a_pattern_that_runs_away_is_stopped(loop):
    [episode] = judged(loop, ["a" * 150 + "!"], {"rules": {"slow": {"pattern": "(a|aa)+$"}}})
    assert (episode.reward, "TimeoutError" in episode.error) == (None, True)


def test_a_file_of_rules_is_copied_into_the_run(project):
    (folder := project.parent / "policy").mkdir()
    (folder / "code.py").write_text("def always(episode): return True")
    (folder / "rules.toml").write_text('\ufeff[rules.any]\r\nfunction = "code.py:always"\r\n')
    project.write_text('compliance = "policy/rules.toml"\n' + project.read_text())
    out, overrides = project.parent / "run", {"reward.kind": "decomposed", "train.steps": 1}
    sparring.train(project, out=out, overrides=overrides, progress=False)
    (folder / "rules.toml").unlink()
    assert list(read_config(out / "config.toml", {}).compliance.rules) == ["any"]
    score = json.loads(run("eval", out, "--json").stdout)
    assert (score["vr"], score["violations"], score["tcr"]) == (1, {"any": 1}, 0)
    assert 0 < score["latency"]["median"] < 60
    assert "Violations: 1 any." in run("eval", out).stdout


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ('{pattern="("}', ["compliance.rules.r.pattern", "not a regular expression"]),
        ('{pattern="a|"}', ["every reply"]),
        ('{patern="a"}', ["Did you mean 'pattern'?"]),
        ('{pattern="a", judge="b"}', ["exactly one"]),
        ('{judge="b"}', ["judge.url"]),
        ('{function="absent.py:f"}', ["compliance.rules.r.function", "absent.py"]),
    ],
)
def test_wrong_rules_are_refused(project, rule, words):
    assert_refused(run("check", project, "--set", f"compliance.rules.r={rule}"), *words)


def test_a_penalty_that_a_good_episode_could_outweigh_is_warned_of(project):
    overrides = {"reward.kind": "decomposed", "compliance.rules.r.pattern": "x"}
    warnings = [
        sparring.check(project, overrides=overrides | {"reward.weights.compliance": w})["warnings"]
        for w in (3, 3.1)
    ]
    assert ["above 3" in "".join(found) for found in warnings] == [True, False]


def test_an_empty_file_of_rules_is_refused(project):
    (rules := project.parent / "rules.toml").write_text("# to do\n")
    with pytest.raises(sparring.InputError, match=r"rules\.toml is empty"):
        sparring.check(project, overrides={"compliance": rules})


def test_a_variants_file_of_rules_takes_the_place_of_the_others(project):
    project.write_text('compliance.rules.a.pattern = "a"\n' + project.read_text())
    (project.parent / "other.toml").write_text('rules.b.pattern = "b"')
    (file := project.parent / "both.toml").write_text(
        f'config = "{project.name}"\n'
        'variants.swapped.compliance = "other.toml"\n'
        'variants.added.compliance.rules.b.pattern = "b"\n'
    )
    variants, _ = read_comparison(file, {}, None)
    assert [list(one[0].compliance.rules) for one in variants.values()] == [["b"], ["a", "b"]]
