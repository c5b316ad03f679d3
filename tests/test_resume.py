"""A run that is stopped in any way goes on as if it had not been."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.runs import on_call, outcome, sampled, tensors

import sparring
from sparring.engine.engine import Engine
from sparring.runs.folder import RunFolder


def unbroken(project, **options):
    sparring.train(project, out=project.parent / "unbroken", **options)
    return outcome(project.parent / "unbroken")


@pytest.mark.parametrize(
    ("number", "method", "call", "checkpoint"),
    [
        (signal.SIGINT, "step", 1, "sft-000001"),
        (signal.SIGINT, "backward", 3 + 4, "step-000003"),
        (signal.SIGTERM, "step", 3 + 4, "step-000004"),
        (signal.SIGTERM, "step", 3 + 5, "step-000005"),
        (signal.SIGTERM, "save", 3, "step-000002"),
    ],
)
def test_signals_save_and_resume_is_exact(project, monkeypatch, number, method, call, checkpoint):
    overrides = {"train.steps": 8, "grpo.beta": 0.1}
    expected, run = unbroken(project, overrides=overrides), project.parent / "run"
    on_call(monkeypatch, method, call, lambda: os.kill(os.getpid(), number))
    with pytest.raises(KeyboardInterrupt, match="--resume"):
        sparring.train(project, out=run, overrides=overrides)
    assert RunFolder(run).checkpoints.last().name == checkpoint
    sparring.train(out=run, resume=True)
    assert outcome(run) == expected
    order = [task for task, _ in sampled(run)[::4]]
    assert sorted(order[:4]) == sorted(order[4:]) == sorted(set(order))
    assert order[:4] != order[4:]


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has imported torch")
@pytest.mark.slow
def test_sigkill_between_any_file_operations(project):
    script = Path(__file__).parent / "support/killer.py"
    subprocess.run([sys.executable, script, project, project.parent], check=True, timeout=500)
    *killed, never_killed = sorted(project.parent.glob("killed-*"))
    assert len(killed) > 20
    expected = outcome(never_killed)
    for run in killed:
        assert outcome(run) == expected, run.name
        assert not list(run.rglob("*.partial")), run.name


def test_a_full_disk_leaves_the_last_checkpoint_whole(project, monkeypatch):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    expected, run = unbroken(project), project.parent / "run"
    on_call(monkeypatch, "save", 4, fail)
    with pytest.raises(sparring.SparringError, match=r"No space left.*--resume"):
        sparring.train(project, out=run)
    assert max(run.glob("checkpoints/*")).name == "step-000002"
    assert tensors(run)
    sparring.train(project, out=run, resume=True)
    assert outcome(run) == expected


def test_a_finished_run_can_be_extended(project):
    constant_rate = {"train.decay": False}
    expected, run = unbroken(project, overrides=constant_rate), project.parent / "run"
    sparring.train(project, out=run, overrides=constant_rate | {"train.steps": 2})
    sparring.train(run, resume=True, overrides={"train.steps": 4})
    assert outcome(run) == expected


def test_nothing_is_overwritten(project):
    expected, run = unbroken(project), project.parent / "unbroken"
    with pytest.raises(sparring.InputError, match="already holds a run"):
        sparring.train(project, out=run)
    with pytest.raises(sparring.InputError, match="not an empty folder"):
        sparring.train(project, out=project.parent, resume=True)
    with pytest.raises(sparring.InputError, match="'seed' is 1, but the run"):
        sparring.train(project, out=run, resume=True, overrides={"seed": 1})
    (project.parent / "train.jsonl").write_text('{"prompt": "New.", "answer": "x"}')
    with pytest.raises(sparring.InputError, match="has changed since"):
        sparring.train(project, out=run, resume=True)
    assert outcome(run) == expected


@pytest.mark.slow
def test_a_second_process_cannot_write_to_a_run(project):
    run = RunFolder(project.parent / "run")
    command = [sys.executable, "-m", "sparring", "train", project, "--out", run.path, "--resume"]
    with run.locked(resume=False):
        second = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (second.returncode, run.exists) == (2, False)
    assert "another process is training" in second.stderr


def test_a_run_from_a_later_release_is_refused(project):
    unbroken(project)
    state = project.parent / "unbroken/checkpoints/step-000004/state.json"
    state.write_text(state.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(sparring.InputError, match="Upgrade Sparring"):
        sparring.evaluate(project.parent / "unbroken")


def test_without_references_guesses_come_from_the_last_step_also_after_a_resume(
    project, monkeypatch
):
    (project.parent / "train.jsonl").write_text((project.parent / "test.jsonl").read_text())
    overrides, expected = {"sft": False, "train.decay": False}, []
    monkeypatch.setattr(Engine, "expect", lambda _, typical: expected.append(list(typical)))
    run = project.parent / "run"
    sparring.train(project, out=run, overrides=overrides | {"train.steps": 2})
    after_second_step = expected[-1]
    expected.clear()
    sparring.train(run, resume=True, overrides={"train.steps": 3})
    assert len(after_second_step) >= 4
    assert expected[:2] == [[], after_second_step]
