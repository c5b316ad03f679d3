"""Whole runs on CUDA. Unlike test_cuda.py, these need all of Sparring's dependencies."""

import pytest
import torch
from support.models import tiny_model, tiny_tokenizer
from support.runs import metrics

import sparring

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
]
ON_CUDA = {"engine.device": "cuda", "engine.precision": "auto", "train.decay": False}
LEARNING = {"train.group_size": 16, "train.learning_rate": 3e-3, "grpo.beta": 0.001}


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    shape = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 64}
    tiny_model(**shape, tie_word_embeddings=False).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


@pytest.mark.parametrize("tuning", ["full", "lora", "qlora"])
def test_a_run_learns_resumes_and_exports(project, tuning, capsys):
    run, overrides = project.parent / "run", ON_CUDA | LEARNING | {"engine.tuning": tuning}
    sparring.train(project, out=run, overrides=overrides)
    summary = sparring.train(run, resume=True, overrides={"train.steps": 60})
    facts = {"device": "cuda", "tuning": tuning, "path": "tree"}
    assert facts.items() <= summary["hardware"].items()
    assert "self-test" not in capsys.readouterr().err
    rewards = torch.tensor([line["reward"] for line in metrics(run) if "reward" in line])
    assert rewards[-10:].mean() > rewards[:10].mean() + 0.1
    assert sparring.evaluate(run)["reward"] == summary["eval"]["final"]["reward"]
    sparring.export(run, project.parent / "exported")
    assert (project.parent / "exported/model.safetensors").exists()
