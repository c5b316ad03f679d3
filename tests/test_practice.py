"""Self-imitation, recovery and distillation, on scripted rollouts of a task without a reference."""

import json
from types import SimpleNamespace

import pytest
from support.playing import SOLUTION, Script
from support.runs import metrics, outcome
from support.servers import refunder, scripted_model

import sparring
from sparring.launch.registry import make_methods, read_config
from sparring.prepare.setup import set_up
from sparring.prepare.task_set import build_task_set
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.runner import LocalRunner
from sparring.training.advisor import Advisor
from sparring.training.batch import Batch, Plan, Rollouts
from sparring.types import Group

TASK = {"id": "ada", "prompt": "Refund Ada.", "state": {"orders": {"Ada": 4107}}}
TASK |= {"expect": {"refunded": [4107]}}
FIND, REFUND, SLIP = SOLUTION[0], "[refund_order(order_id=4107)]", '[find_order(name="Ada")]'
ROOMY = {"rollout.max_reply_tokens": 64, "reward.kind": "binary", "sft": False}


@pytest.fixture
def step(project, model_folder, loop):
    """Takes a method through one step, and returns it, its metrics and the texts with a loss."""
    (project.parent / "train.jsonl").write_text(json.dumps(TASK))

    def take(table, *groups, then=(), options=None, state=None):
        config = read_config(project, ROOMY | {table: options or {}})
        setup = set_up(build_task_set(config, loop), str(model_folder))
        [method], [ready] = make_methods(setup), setup.splits["tasks"]
        script = Script(setup.template)
        runner = LocalRunner(setup.episode_runner, setup.grader, loop, setup.template, script)
        method.check()
        method.attach(SimpleNamespace(runner=runner, advisor=Advisor()), None, print)
        method.state = state or {}
        request, episodes = RolloutRequest(ready, 0, 1.0), []
        for script.replies in map(list, groups):
            episodes += runner.play([request])
        script.replies = list(then)
        plan = Plan(1, [ready], 0, 1, 0, 0.0, config.grpo)
        sampled = [Rollouts(request, Group(episodes), Group(list(episodes)))]
        batch = Batch(plan, method.rollout(plan, lambda _: sampled, [[request]]), [])
        segments = [term.segments[0] for term in method.losses(batch)]
        taught = [setup.template.read(segment.completion)[0] for segment in segments]
        return method, method.commit(batch), taught

    return take


def test_the_shortest_success_is_imitated_with_new_values_and_kept(step):
    rollouts = [FIND, FIND, REFUND, "Twice."], [FIND, REFUND, "Once."], ["No."]
    method, counts, taught = step("self_imitation", *rollouts)
    assert (counts, "Once." in taught, "Twice." in taught) == ({"successes_kept": 1}, True, False)
    refunds = {text for text in taught if "refund_order" in text}
    assert refunds - {REFUND}
    assert "Once." in step("self_imitation", ["No."], state=method.state)[2]
    assert step("self_imitation", ["No."])[2] == []


def test_a_slip_on_the_way_to_a_success_is_only_context(step):
    taught = step("self_imitation", [SLIP, "[find_order(", FIND, REFUND, "Done."])[2]
    assert FIND in taught
    assert not [text for text in taught if "name=" in text or text == "[find_order("]


def test_endings_after_an_error_are_a_group_in_which_the_failed_call_has_no_loss(step):
    then = [FIND, "Sorry.", REFUND, "Done."]
    _, counts, taught = step("recovery", ["No."], [SLIP, "Oh."], then=then, options={"count": 2})
    assert (counts, sorted(taught)) == ({"recoveries": 2, "recovered": 1}, sorted(then))


@pytest.mark.parametrize("other", [["No."], [SLIP, FIND, REFUND, "Done."]])
def test_nothing_is_recovered_without_an_error_or_beside_a_success(step, other):
    assert step("recovery", ["No."], other)[1:] == ({"recoveries": 0, "recovered": 0}, [])


def mending(request):
    is_error = request["messages"][-1]["content"].startswith("Error")
    return [("find_order", {"customer": "Ada"})] if is_error else refunder(request)


def test_a_teacher_goes_on_from_the_students_error_and_only_its_ending_is_taught(step):
    with scripted_model(mending) as (url, requests):
        _, counts, taught = step("distillation", [SLIP, "Oh."], options={"url": url})
    assert [message["role"] for message in requests[0]["messages"]] == ["user", "assistant", "tool"]
    assert (counts, taught) == ({"handed_over": 1, "distilled": 1}, [FIND, REFUND, "Refunded."])


def test_a_teachers_failure_is_not_taught(step):
    with scripted_model(lambda _: "Refunded.") as (url, _):
        _, counts, taught = step("distillation", ["No."], options={"url": url})
    assert (counts, taught) == ({"handed_over": 1, "distilled": 0}, [])


def test_all_three_resume_exactly_with_a_local_teacher(project, model_folder):
    tasks = [{"prompt": f"Wait {n}.", "expect": {"refunded": []}} for n in ("here", "there")]
    (project.parent / "train.jsonl").write_text("\n".join(map(json.dumps, [*tasks, TASK])))
    tables = {"self_imitation": {}, "recovery": {}, "distillation.model": str(model_folder)}
    overrides = tables | {"sft": False, "train.decay": False, "train.steps": 3}
    whole, parted = project.parent / "whole", project.parent / "parted"
    sparring.train(project, out=whole, overrides=overrides)
    sparring.train(project, out=parted, overrides=overrides | {"train.steps": 2})
    sparring.train(project, out=parted, overrides=overrides, resume=True)
    assert outcome(whole)[:3] == outcome(parted)[:3]
    assert sum(line["handed_over"] for line in metrics(whole)) > 0
