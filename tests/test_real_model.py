"""The engine and the shipped tasks on the demo's pretrained model."""

from pathlib import Path

import pytest
import torch
from support.sampling import sample

import sparring
from sparring.engine.engine import Engine
from sparring.engine.learner import Learner
from sparring.engine.loading import load_model, load_tokenizer
from sparring.engine.plain_scorer import PlainScorer
from sparring.engine.settings import EngineSettings
from sparring.segments import LossTerm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def tokenizer():
    try:
        return load_tokenizer(MODEL)
    except sparring.InputError as error:
        pytest.skip(str(error))


@pytest.mark.usefixtures("tokenizer")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    ("model", "rounding"),  # Granite's output layer alone rounds by 1e-4 in fp32
    [(MODEL, 1e-4), pytest.param(GRANITE, 3e-4, marks=pytest.mark.long)],
)
@pytest.mark.slow
def test_tree_equals_plain(model, rounding, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    tokenizer = load_tokenizer(model)
    engine = Engine(
        load_model(model), EngineSettings(device=device, precision="fp32", memory_mb=64)
    )
    assert engine.plain_reason is None
    prompts = [
        f"The help desk has five tools, and a customer asks to {w}" for w in ("close", "pay")
    ]
    segments = sample(engine.sampler, [tokenizer.encode(p) for p in prompts * 3], 8)
    plain = Learner(engine.policy, PlainScorer(engine.policy, 1000))
    expected = [score.cpu() for score in plain.score(segments)]
    for found in (engine.learner.score(segments), [torch.tensor(s.logprobs) for s in segments]):
        torch.testing.assert_close([score.cpu() for score in found], expected, atol=1e-3, rtol=0)

    gradients = []
    for learner in (engine.learner, plain):
        learner.backward([LossTerm((segment,), torch.mean) for segment in segments])
        weights = engine.policy.model.parameters()
        gradients.append(torch.cat([w.grad.flatten() for w in weights if w.requires_grad]))
    assert (gradients[0] - gradients[1]).norm() < rounding * gradients[1].norm()


@pytest.mark.usefixtures("tokenizer")
@pytest.mark.parametrize("config", ["demo", ROOT / "examples/library/library.toml"])
def test_shipped_tasks_replay_and_fit(config):
    counts = sparring.check(config)
    assert (counts["eval_tasks"], counts["warnings"]) == (112, [])
    assert counts["call_format"] == "hermes-compact"
