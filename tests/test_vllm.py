"""The vLLM client against the server's contract, over real HTTP."""

import json
import socket
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch
from fastapi import Response
from fastapi.responses import JSONResponse
from support.runs import metrics
from support.vllm import error, vllm

import sparring
from sparring.cluster.faults import ServerLost
from sparring.cluster.vllm_api import Address
from sparring.cluster.vllm_sampler import VllmSampler
from sparring.cluster.vllm_server import VllmServer
from sparring.cluster.weights import Version
from sparring.engine.engine import Engine
from sparring.engine.requests import Request
from sparring.engine.settings import EngineSettings
from sparring.engine.tuning import open_for_training, save_model
from sparring.errors import InputError, SparringError

ASKED = Request((5, 6, 7), 12, 0.7, 2**62, frozenset(range(200, 264)))


@pytest.fixture
def server(model_folder):
    with vllm(model_folder) as running:
        yield running


@pytest.fixture
def client(server, loop):
    address = Address(server.url + "/v1/", None, 1.0)
    sampler = VllmSampler(address)
    loop.at_exit(sampler.close)

    def finish(version, work):
        sampler.use(version)
        future = loop.submit(work)
        try:
            sampler.serve(lambda: not future.done())
            return future.result()
        finally:
            future.cancel()

    with closing(VllmServer(address)) as control:
        yield SimpleNamespace(
            serve=control.serve,
            doubt=control.doubt,
            sample=lambda version, asked=ASKED: finish(version, sampler.sample(asked)),
            score=lambda version, segment: finish(version, sampler.score(segment)),
        )


@pytest.fixture
def policy(model_folder, tmp_path):
    """Makes an engine with weights of its own, and the version that holds them."""

    def make(name, tuning="full"):
        settings = EngineSettings(device="cpu", precision="fp32", tuning=tuning, lora_alpha=16)
        model = open_for_training(str(model_folder), settings)
        torch.manual_seed(len(name))
        for weight in (weight for weight in model.parameters() if weight.requires_grad):
            weight.data += 0.05 * torch.randn_like(weight)
        save_model(model, tmp_path / name)
        return Engine(model, settings), Version(name, None, tmp_path / name, tuning == "lora")

    return make


def assert_sampled_by(engine, segment):
    [expected] = engine.score([segment], ASKED.temperature)
    assert segment.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_each_update_is_sampled_from_with_its_own_probabilities(server, client, policy, tuning):
    for name in ("first", "second"):
        engine, version = policy(name, tuning)
        client.serve(version)
        segment = client.sample(version)
        assert_sampled_by(engine, segment)
        assert segment.completion[-1] in ASKED.stop_ids or len(segment.completion) == 12
        [expected] = engine.score([segment])
        assert client.score(version, segment) == pytest.approx(expected.tolist(), abs=1e-4)
    client.serve(version)
    assert server.routes.count("/reset_prefix_cache") == 2
    assert list(server.adapters) == ["second"] * (tuning == "lora")


@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_a_restarted_server_is_noticed_and_given_the_weights_again(server, client, policy, tuning):
    engine, version = policy("first", tuning)
    client.serve(version)
    server.restart()
    with pytest.raises(ServerLost, match="no longer has the policy's weights"):
        client.sample(version)
    starting = [Response(status_code=503)] * 2
    server.meddle = lambda route: starting and starting.pop()
    client.doubt()
    client.serve(version)
    assert_sampled_by(engine, client.sample(version))


@pytest.mark.parametrize(
    ("tuning", "route"), [("full", "/collective_rpc"), ("lora", "/v1/load_lora_adapter")]
)
def test_a_rejected_update_stops_the_run_and_is_never_sampled_from(
    server, client, policy, tuning, route
):
    client.serve(policy("first", tuning)[1])
    version = policy("second", tuning)[1]
    server.meddle = lambda asked: asked == route and error(500, "shape mismatch")
    with pytest.raises(SparringError, match=r"shape mismatch.*must serve the run's model") as found:
        client.serve(version)
    assert not isinstance(found.value, ServerLost)
    with pytest.raises(ServerLost):
        client.sample(version)


def test_an_adapter_is_not_put_on_an_earlier_runs_weights(client, policy):
    client.serve(policy("sparring-1")[1])
    client.serve(adapter := policy("sparring-2", "lora")[1])
    with pytest.raises(SparringError, match="another run's weights"):
        client.sample(adapter)


def test_a_cache_that_is_still_in_use_is_reset_later(server, client, policy):
    engine, version = policy("second")
    client.serve(first := policy("first")[1])
    client.sample(first)
    declined = [JSONResponse({"success": False})] * 2
    server.meddle = lambda route: route == "/reset_prefix_cache" and declined and declined.pop()
    client.serve(version)
    assert_sampled_by(engine, client.sample(version))


def choice(tokens, logprobs):
    told = {"token_ids": tokens, "logprobs": {"token_logprobs": logprobs}}
    return JSONResponse({"choices": [told | {"weight_versions": [{"version": "first"}]}]})


@pytest.mark.parametrize(
    ("answer", "is_lost", "words"),
    [
        (error(400, "the prompt is too long"), False, "400: the prompt is too long"),
        (error(500, "EngineCore died"), True, "500: EngineCore died"),
        (error(429, "busy"), True, "429"),
        (Response("<html>"), False, "did not answer as vLLM does"),
        (choice([1, 200], [-1.0]), False, "2 tokens have 1 log-probabilities"),
        (choice([1], [-1.0]), True, "broke off a reply"),
    ],
)
def test_only_a_fault_of_the_servers_is_worth_another_try(
    server, client, policy, answer, is_lost, words
):
    client.serve(version := policy("first")[1])
    server.meddle = lambda route: answer
    with pytest.raises(SparringError, match=words) as found:
        client.sample(version)
    assert isinstance(found.value, ServerLost) == is_lost


def test_a_schema_and_the_seed_reach_the_server(server, client, policy):
    client.serve(version := policy("first")[1])
    grammar = SimpleNamespace(schema={"type": "object"})
    client.sample(version, Request(**vars(ASKED) | {"constraint": grammar}))
    [body] = server.bodies
    assert (body.structured_outputs, body.seed) == ({"json": {"type": "object"}}, 2**62)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"release": "0.9.2"}, "Upgrade it to 0.36"),
        ({"processed": False}, "--logprobs-mode processed_logprobs"),
        ({"dev_mode": False}, "VLLM_SERVER_DEV_MODE=1"),
        ({"longest": 100}, "--max-model-len 2048"),
    ],
)
def test_a_server_that_is_set_up_wrongly_is_refused_at_once(project, model_folder, options, words):
    with vllm(model_folder, **options) as server, pytest.raises(InputError, match=words):
        sparring.check(project, overrides={"cluster.vllm.urls": [server.url]})


def test_an_absent_server_and_a_wrong_key_are_named_but_not_the_key(server, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        absent = VllmServer(Address(f"http://127.0.0.1:{unused.getsockname()[1]}", None, 0.3))
        with closing(absent), pytest.raises(InputError, match=r"cluster\.vllm\.urls"):
            absent.check(8)
    monkeypatch.setenv("VLLM_KEY", "hunter2")
    server.meddle = lambda route: error(401, "hunter2 is wrong")
    locked = VllmServer(Address(server.url, "VLLM_KEY", 1.0))
    with closing(locked), pytest.raises(InputError, match=r"\[key\] is wrong.*api_key_env"):
        locked.check(8)
    assert server.key == "Bearer hunter2"


@pytest.mark.slow
def test_a_run_on_vllm_outlives_its_restart(project, server):
    def restart_in_the_second_step(route):
        if route == "/v1/completions" and len(server.bodies) >= 8 and server.label != "default":
            server.meddle = lambda route: None
            server.restart()

    server.meddle, out = restart_in_the_second_step, project.parent / "run"
    project.write_text(project.read_text().replace("validation_", "# "))
    overrides = {"cluster.vllm.urls": [server.url], "sft": False, "train.steps": 3}
    sparring.train(project, out=out, overrides=overrides, progress=False)
    [fault] = map(json.loads, (out / "faults.jsonl").read_text().splitlines())
    assert "no longer has the policy's weights" in fault["fault"]
    lines = metrics(out)
    assert [line["rollouts"] for line in lines] == [4] * 3
    # The second step is the one after the restart.
    assert all(line["gradient_norm"] > 0 and line["sampler_gap"] < 1e-4 for line in lines[:2])
    assert not (out / "sampler").exists()
