"""`sparring harvest`."""

import json

import pytest
from support.commands import assert_refused, run
from support.playing import FIND, REFUND, REFUND_TASK, SOLUTION, play
from support.variants import call, calls, words

import sparring
from sparring.data.tasks import read_tasks
from sparring.runs.episodes import write_episodes


def conversation(*turns):
    """Each turn is the user's words, and then calls with their results."""
    messages = []
    for user, *actions in turns:
        messages.append({"role": "user", "content": user})
        for made, result in actions:
            messages.append({"role": "assistant", "tool_calls": [{"function": made}]})
            messages.append({"role": "tool", "content": result})
        messages.append({"role": "assistant", "content": "Done."})
    return json.dumps({"messages": messages, "state": {"orders": {"Ada": 41, "Ben": 7}}})


def harvested(tmp_path, *lines, **options):
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    picked = sparring.harvest(tmp_path / "log.jsonl", out=tmp_path / "hard.jsonl", **options)
    return picked, list(read_tasks(tmp_path / "hard.jsonl").values()) if picked["file"] else []


SOLVED = [(FIND, "41"), (REFUND, "ok")]
TYPO = (call("find_order", customer="Ava"), "Error: KeyError")


def test_failed_long_and_re_asked_cases_become_tasks_that_train(project):
    picked, (failed, long, re_asked) = harvested(
        project.parent,
        conversation(("Refund Ada, thanks.", *SOLVED)),
        conversation(("Refund Ada.", TYPO, *SOLVED)),
        conversation(("Check Ada thrice.", *[SOLVED[0]] * 3)),
        conversation(("Pay Ada back now.",), ("I said, pay Ada back now!", *SOLVED)),
        '{"event": "restart"}',
        long=2,
    )
    assert (picked["read"], len(picked["skipped"])) == (4, 1)
    assert [task.harvested for task in (failed, long, re_asked)] == [
        "failed, long",
        "long",
        "re-asked",
    ]
    assert words(re_asked) == ["Pay Ada back now."]
    assert [c.model_dump() for c in calls(failed) + calls(re_asked)] == [FIND, REFUND] * 2
    overrides = {"env.tasks": picked["file"], "rollout.max_reply_tokens": 40, "train.steps": 1}
    assert sparring.train(project, out=project.parent / "run", overrides=overrides)["steps"] == 1


def test_a_like_request_about_something_else_is_not_re_asked(tmp_path):
    ben = (call("find_order", customer="Ben"), "7")
    line = conversation(("Find the order of Ada.", SOLVED[0]), ("Find the order of Ben.", ben))
    assert harvested(tmp_path, line)[0]["tasks"] == 0
    assert not (tmp_path / "hard.jsonl").exists()


def test_a_failure_that_was_never_mended_cannot_be_trained_on_unreviewed(project):
    picked, _ = harvested(project.parent, conversation(("Refund Ada.", TYPO)))
    with pytest.raises(sparring.InputError, match="Correct its arguments"):
        sparring.check(project, overrides={"env.tasks": picked["file"]})


def test_a_run_gives_the_training_tasks_that_it_last_failed(trained):
    out = trained.parent / "hard.jsonl"
    mastered = [play(replies) for replies in (["No."], SOLUTION)]
    write_episodes(trained / "episodes/step-000005.jsonl.gz", [mastered[:1]])
    write_episodes(trained / "episodes/step-000006.jsonl.gz", [mastered[1:]])
    assert "Wrote 4 of 5 cases" in run("harvest", trained, "--out", out).stdout
    prompts = sorted(words(task)[0] for task in read_tasks(out).values())
    assert prompts == [f"Say {word}." for word in "wxyz"]
    assert REFUND_TASK.turns[0].user not in out.read_text()  # nor the held-out task, which fails
    assert_refused(run("harvest", trained, "--out", out), "exists already")
    other = trained.parent / "other.jsonl"
    assert_refused(run("harvest", trained.parent, "--out", other), "not a run")
    assert_refused(run("harvest", trained.parent / "train.jsonl", "--out", other), "no log")


@pytest.mark.parametrize(
    ("again", "is_repeat"),
    [
        ("Can you undo the order of Ada?", False),
        ("Can you show and refund the order of Ada?", False),
        ("No! Can you show the order of Ada?", True),
    ],
)
def test_another_tool_means_another_request_unless_the_user_insists(tmp_path, again, is_repeat):
    line = conversation(("Can you show the order of Ada?", SOLVED[0]), (again, SOLVED[1]))
    assert harvested(tmp_path, line)[0]["reasons"]["re-asked"] == is_repeat


def test_redacted_cases_are_pointed_out(tmp_path):
    picked, [task] = harvested(tmp_path, conversation(("Refund [redacted].", TYPO)))
    assert (picked["redacted"], task.harvested) == (1, "failed, redacted")
    said = run("harvest", tmp_path / "log.jsonl", "--out", tmp_path / "again.jsonl").stdout
    assert "redacted values" in said
