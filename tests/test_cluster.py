"""Runs on Ray's processes, and what is decided before any starts."""

import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import ray
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support.commands import assert_refused, run
from support.methods import with_methods
from support.models import tiny_tokenizer
from support.playing import REFUND_TASK
from support.runs import metrics, sampled, tensors

import sparring
from sparring.cluster import shipping
from sparring.cluster.dealing import deal_requests, deal_terms
from sparring.cluster.faults import RetryBudget
from sparring.cluster.learners import Learners
from sparring.cluster.plan import estimate_cluster
from sparring.cluster.pulse import beating, hangs
from sparring.cluster.workers import Workers
from sparring.engine.terms import tree_size
from sparring.errors import InputError, SparringError
from sparring.launch.registry import read_config
from sparring.recipes import config_file
from sparring.rollout.episode import RolloutRequest
from sparring.segments import LossTerm, Segment

# The third time that a worker scores an episode with this file there, it takes the file and dies.
MORTAL = """
import os, pathlib, signal
scored = []
def mortal(episode):
    if (order := pathlib.Path(__file__).with_name("die")).exists():
        scored.append(episode)
        if len(scored) == 3 and not os.system(f"rm {order} 2>/dev/null"):
            os.kill(os.getpid(), signal.SIGKILL)
    return even_tokens(episode)
"""


@pytest.fixture
def all_methods(project, model_folder):
    """With a reward that tells a random model's rollouts apart, and can kill."""
    code = project.parent / "shop.py"
    code.write_text(code.read_text() + MORTAL)
    return with_methods(project.parent, model_folder) | {
        "reward.kind": f"{code}:mortal",
        "dpo": False,  # after which a run cannot be trained on
        "grpo.beta": 0.1,
        "sft": {"steps": 1, "lessons_per_step": 0},
        "train": {"steps": 3, "tasks_per_step": 4, "group_size": 4, "checkpoint_every": 1},
    }


def train(project, name, overrides, **options):
    out = project.parent / name
    sparring.train(project, out=out, overrides=overrides, progress=False, **options)
    return out


def faults(out):
    return [json.loads(line)["fault"] for line in (out / "faults.jsonl").read_text().splitlines()]


def listening():
    """The addresses at which this process and those that it started take connections."""
    family = {process.pid for process in psutil.Process().children(recursive=True)} | {os.getpid()}
    sockets = psutil.net_connections("tcp")
    found = [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN and s.pid in family]
    return [ipaddress.ip_address(address.removeprefix("::ffff:")) for address in found]


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_and_a_learner_trains_as_one_process_does(
    project, all_methods, monkeypatch
):
    alone, share_out, addresses = train(project, "alone", all_methods), Learners._share_out, []
    out = project.parent / "cluster"

    def meddling(learners, method, *arguments):
        done = len(metrics(out)) if (out / "metrics.jsonl").exists() else 0
        if method == "backward" and done == 1 and not addresses:
            addresses.extend(listening())
            (project.parent / "die").touch()
        if method == "backward" and done == 2 and len(faults(out)) == 1:
            # Queued before the work, so that the other rank is left waiting for its gradient.
            learners.actors[1]._handle.__ray_call__.remote(
                lambda _: (time.sleep(0.5), os.kill(os.getpid(), signal.SIGKILL))
            )
        return share_out(learners, method, *arguments)

    monkeypatch.setattr(Learners, "_share_out", meddling)
    cluster = {"workers": 2, "learners": 2, "shard": True}
    train(project, "cluster", all_methods | {"cluster": cluster})
    worker, learner = faults(out)
    assert worker.startswith("worker")
    assert "learner 1 was lost" in learner
    assert "Going back to step-000002" in learner
    assert sampled(out) == sampled(alone)
    for found, expected in zip(metrics(out), metrics(alone), strict=True):
        assert found["sampler_gap"] < 1e-4
        assert found["gradient_norm"] == pytest.approx(expected["gradient_norm"], rel=1e-2)
        assert (found["curriculum"], found["skills"]) == (
            expected["curriculum"],
            expected["skills"],
        )
    assert metrics(out)[-1]["curriculum"]["synthetic"]
    torch.testing.assert_close(tensors(out), tensors(alone), atol=1e-4, rtol=1e-2)
    assert addresses
    assert all(address.is_loopback for address in addresses)
    assert not ray.is_initialized()

    train(project, "cluster", {**all_methods, "train.steps": 4}, resume=True)  # without a cluster
    assert len(metrics(out)) == 4


@contextmanager
def ray_head():
    """A cluster of one node on loopback, which the run does not own."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:  # short, for its sockets' sake
        start = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        start += [f"--port={port}", "--num-cpus=2", f"--temp-dir={folder}"]
        start += ["--disable-usage-stats", "--include-dashboard=false"]
        variables = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "PYTHONUNBUFFERED": "1"}
        variables |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        with subprocess.Popen(start, env=variables, stdout=subprocess.PIPE, cwd=folder) as head:
            try:
                assert any(b"runtime started" in line for line in head.stdout)
                yield f"127.0.0.1:{port}"
            finally:
                for process in [*psutil.Process(head.pid).children(recursive=True), head]:
                    process.kill()


@pytest.mark.slow
def test_a_joined_cluster_is_sent_the_code_and_samples_ahead(project, monkeypatch):
    folder = project.parent
    (folder / ".env").write_text("KEY=secret")
    (folder / "bonus.txt").write_text("100")
    (folder / "shop.py").write_text(
        (folder / "shop.py").read_text().replace("def even_tokens", "def share")
        + f"""
def even_tokens(episode):
    import pathlib
    here = pathlib.Path(__file__).parent
    is_copy = here != pathlib.Path({str(folder)!r}) and not (here / ".env").exists()
    return share(episode) + is_copy * int((here / "bonus.txt").read_text())
"""
    )
    overrides = {"sft": False, "train.checkpoint_every": 5, "train.decay": False}
    out = train(project, "run", overrides | {"train.steps": 1})
    versions, ask = [], Workers.ask
    monkeypatch.setattr(
        Workers, "ask", lambda it, *given: versions.append(given[1].version.name) or ask(it, *given)
    )
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
    with ray_head() as address:
        overrides["cluster"] = {"address": address, "staleness": 2}
        train(project, "run", overrides | {"train.steps": 7}, resume=True)
    first, *lines = metrics(out)
    assert first["reward"] < 100 <= min(line["reward"] for line in lines)
    assert [line["staleness"] for line in lines] == [0, 1, 2, 2, 0, 1]  # a checkpoint drains it
    assert all((line["sampler_gap"] > 1e-3) == bool(line["staleness"]) for line in lines)
    assert versions[0] == versions[1] == versions[2] != versions[3]


@given(st.lists(st.integers(1, 5), max_size=9), st.integers(1, 4), st.sampled_from([None, 2]))
def test_workers_get_whole_groups_and_units_in_order(sizes, hands, unit):
    attempts = [
        RolloutRequest(ready, index, 1.0, unit=unit and number // unit)
        for number, size in enumerate(sizes)
        for ready in [SimpleNamespace(task=REFUND_TASK.model_copy(update={"id": str(number)}))]
        for index in range(size)
    ]
    shares = deal_requests(attempts, hands)
    assert [attempt for share in shares for attempt in share] == attempts
    held = [{int(one.ready.task.id) // (unit or 1) for one in share} for share in shares]
    assert sum(map(len, held)) == len(set().union(*held))
    assert max(map(len, held)) - min(map(len, held)) <= 1


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9).map(tuple), max_size=8))
def test_no_other_cut_gives_two_learners_a_smaller_largest_subtree(contexts):
    terms = [LossTerm((Segment(context, (1,)),), torch.sum) for context in sorted(contexts)]
    shares = deal_terms(terms[::-1], 2)
    assert sorted(map(id, shares[0] + shares[1])) == sorted(map(id, terms))
    cuts = [max(tree_size(terms[:n]), tree_size(terms[n:])) for n in range(len(terms) + 1)]
    assert max(map(tree_size, shares)) == min(cuts)


def test_retries_are_bounded_and_renewed_by_progress():
    patience = RetryBudget(1, (reports := []).append)
    patience.spend("it fell", "Again")
    patience.reset()
    patience.spend("it fell", "Again")
    with pytest.raises(SparringError, match=r"it fell.*cluster\.retries.*--resume"):
        patience.spend("it fell", "Again")
    assert reports == ["it fell. Again (retry 1 of 1)."] * 2 + ["it fell. Giving up."]


def test_runs_environments_and_large_data_are_not_shipped(tmp_path, monkeypatch):
    monkeypatch.setattr(shipping, "MOST_MB", 1)
    names = "code/a.py code/b/c.txt code/run/.sparring-run code/run/w code/v/pyvenv.cfg small big"
    for path in (tmp_path / name for name in names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * (2**21 if path.name == "big" else 1))
    bundle, big, small = tmp_path / "cargo", tmp_path / "big", tmp_path / "small"
    assert shipping.pack([tmp_path / "code"], [big, small], bundle) == [big]
    shipped = {path.name for path in bundle.rglob("*") if path.is_file()}
    assert shipped == {"contents.json", "a.py", "c.txt", "small"}
    assert shipping.unpacked(str(big), bundle) == str(big)
    assert Path(shipping.unpacked(str(small), bundle)).is_relative_to(bundle)
    assert shipping.unpacked(str(tmp_path), bundle) == str(tmp_path)  # of which it has only a part
    with pytest.raises(InputError, match="a folder of its own"):
        shipping.pack([tmp_path], [], tmp_path / ".other")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["cluster.address=ray://head:10001"], "host:port"),
        (['cluster.vllm.urls=["http://a", "http://b"]'], "each vLLM server needs a worker"),
        (["cluster.shard=true", "engine.tuning=qlora"], "cannot be sharded"),
        (["cluster.workers=2", "env.at_once=1"], "Lower 'cluster.workers'"),
    ],
)
def test_what_cannot_work_is_refused(project, settings, words):
    assert_refused(run("check", project, *(f"--set={one}" for one in settings)), words)


def test_a_cluster_that_cannot_be_had_is_refused_unless_it_is_optional(project, monkeypatch):
    monkeypatch.setattr("sparring.cluster.plan.find_spec", lambda _: None)
    assert_refused(run("train", project, "--set=cluster.workers=2"), "the 'ray' extra")
    found = sparring.check(project, overrides={"cluster.optional": True})
    assert read_config(config_file("rods"), {"engine.tuning": "qlora"}).cluster.optional
    assert any("one process trains" in warning for warning in found["warnings"])


@pytest.mark.parametrize(
    "recipe", ["rods", "toolrla", "david-grpo", "sapo-alfworld", "sapo-webshop", "sapo-search"]
)
def test_a_paper_recipes_memory_is_estimated_from_the_shape_alone(recipe, tmp_path):
    shape = {"num_hidden_layers": 28, "hidden_size": 1536, "intermediate_size": 8960}
    shape |= {"num_attention_heads": 12, "num_key_value_heads": 2, "tie_word_embeddings": True}
    transformers.Qwen2Config(**shape).save_pretrained(tmp_path)  # Qwen2.5-1.5B's
    config = read_config(config_file(recipe), {"rollout.max_context_tokens": 1024})
    sharded = estimate_cluster(str(tmp_path), config, config.cluster)
    whole = estimate_cluster(
        str(tmp_path), config, config.cluster.model_copy(update={"shard": False})
    )
    state_mb = 16 * 1.31e9 / 2**20
    assert state_mb < whole["learner_mb"] < 2 * state_mb
    assert state_mb / config.cluster.learners < sharded["learner_mb"] < 0.8 * whole["learner_mb"]


def test_check_reports_a_clusters_memory_without_weights(project, model_folder, tmp_path):
    tiny_tokenizer().save_pretrained(bare := tmp_path / "bare")
    (bare / "config.json").write_text((model_folder / "config.json").read_text())
    result = run("check", project, f"--set=model={bare}", "--set=cluster.learners=3")
    assert "On 4 GPUs (full), a learner needs at least 1.0 GB" in result.stdout


@pytest.mark.slow
def test_a_hung_worker_is_replaced_and_a_failed_one_says_why(project, monkeypatch):
    ask, asked = Workers.ask, []

    def meddling(workers, method, state, shares):
        asked.append(method)
        if len(asked) == 2:
            settings = workers._runtime.settings
            workers._runtime.settings = settings.model_copy(update={"timeout": 2})
            workers.actors[0]._handle.__ray_call__.remote(lambda _: time.sleep(600))
            mend = workers._mend
            workers._mend = lambda lost: (
                setattr(workers._runtime, "settings", settings) or mend(lost)
            )
        return ask(workers, "absent" if len(asked) == 3 else method, state, shares)

    monkeypatch.setattr(Workers, "ask", meddling)
    with pytest.raises(SparringError, match=r"worker 0 failed \(AttributeError.*'absent'"):
        train(project, "run", {"cluster": True, "sft": False})
    [fault] = faults(project.parent / "run")
    assert "worker 0 computed nothing for 2 seconds" in fault


def test_a_slow_worker_that_makes_progress_is_left_alone(tmp_path):
    with beating(tmp_path / "pulse", time.monotonic_ns), ThreadPoolExecutor() as pool:
        assert not hangs(pool.submit(time.sleep, 3), tmp_path / "pulse", 2)
    assert not list(tmp_path.iterdir())
