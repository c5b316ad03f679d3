"""Training an adapter instead of all the weights."""

import json

import peft
import pytest
import torch
import transformers
from support.models import tiny_model
from support.runs import metrics, outcome, sampled

import sparring
from sparring.engine import hardware
from sparring.engine.engine import Engine
from sparring.engine.settings import EngineSettings
from sparring.engine.tuning import load_merged, open_for_training
from sparring.segments import LossTerm, Segment

LORA = {"engine.tuning": "lora", "engine.lora_rank": 2, "engine.lora_alpha": 8}
SEGMENT = Segment((1, 2, 3), (4, 5))


def open_engine(folder, **changes):
    settings = EngineSettings(**{"device": "cpu", "precision": "fp32", "tuning": "lora"} | changes)
    return Engine(open_for_training(str(folder), settings), settings)


def teach(engine):
    engine.backward([LossTerm((SEGMENT,), lambda logprobs: -logprobs.sum())])
    engine.step(0.01, 1.0)


def test_trained_reloaded_and_merged_agree(model_folder, tmp_path):
    engine = open_engine(model_folder, lora_rank=2, lora_alpha=8)
    teach(engine)
    engine.save(tmp_path)
    base = transformers.AutoModelForCausalLM.from_pretrained(model_folder)
    tokens = torch.tensor([[1, 2, 3, 4]])
    trained = engine.policy.model(tokens).logits
    assert (trained - base(tokens).logits).abs().max() > 0.01
    reloaded = peft.PeftModel.from_pretrained(base, tmp_path)
    merged = open_engine(tmp_path, tuning="full")
    for model in (reloaded, open_engine(tmp_path).policy.model, merged.policy.model):
        torch.testing.assert_close(model(tokens).logits, trained, atol=1e-4, rtol=1e-4)
    assert "model.norm.weight" in merged.learner.weights
    assert json.loads((tmp_path / "adapter_config.json").read_text())["lora_alpha"] == 8


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_the_reference_is_the_checkpoint_and_leaves_the_policy_alone(
    model_folder, tmp_path, tuning
):
    engine = open_engine(model_folder, tuning=tuning)
    teach(engine)
    engine.save(tmp_path)
    [saved] = engine.learner.score([SEGMENT])
    teach(engine)
    [later] = engine.learner.score([SEGMENT])
    assert not torch.equal(saved, later)
    assert torch.equal(engine.frozen(tmp_path)([SEGMENT], 1.0)[0], saved)
    assert torch.equal(engine.learner.score([SEGMENT])[0], later)


def test_under_bf16_the_base_is_bf16_and_the_adapter_fp32(model_folder):
    engine = open_engine(model_folder, precision="bf16")
    kinds = {(w.requires_grad, w.dtype) for w in engine.policy.model.parameters()}
    assert kinds == {(False, torch.bfloat16), (True, torch.float32)}
    assert engine.plain_reason is None
    [before] = engine.learner.score([SEGMENT])
    teach(engine)
    assert engine.learner.score([SEGMENT])[0].sum() > before.sum()


def test_a_lora_run_resumes_exactly_evaluates_and_equals_the_plain_path(project):
    overrides = LORA | {"grpo.beta": 0.1, "train.decay": False}
    unbroken, resumed, plain = (project.parent / name for name in "abc")
    summary = sparring.train(project, out=unbroken, overrides=overrides)
    sparring.train(project, out=resumed, overrides=overrides | {"train.steps": 2})
    sparring.train(resumed, resume=True, overrides={"train.steps": 4})
    assert outcome(resumed) == outcome(unbroken)
    assert sparring.evaluate(unbroken)["reward"] == summary["eval"]["final"]["reward"]
    assert not list(unbroken.glob("checkpoints/*/model.safetensors"))
    sparring.train(project, out=plain, overrides=overrides | {"engine.path": "plain"})
    assert sampled(plain) == sampled(unbroken)
    norms = [[line["gradient_norm"] for line in metrics(run)] for run in (plain, unbroken)]
    assert norms[0] == pytest.approx(norms[1], rel=1e-3)


def test_memory_decides_at_the_start_and_not_again(project, monkeypatch, capsys):
    def start(name, memory, **options):
        monkeypatch.setattr(hardware, "total_memory", lambda _: memory)
        return sparring.train(project, out=project.parent / name, **options)["hardware"]["tuning"]

    assert (start("roomy", 10**9), start("tight", 10**5)) == ("full", "lora")
    said = capsys.readouterr().err
    assert said.index("all weights") < said.index("LoRA")
    longer = {"resume": True, "overrides": {"train.steps": 5}}
    assert (start("roomy", 10**5, **longer), start("tight", 10**9, **longer)) == ("full", "lora")


@pytest.mark.parametrize(
    ("changes", "fix"),
    [({"tuning": "qlora"}, "needs a CUDA GPU"), ({"train_embeddings": True}, "to be 'full'")],
)
def test_what_an_adapter_cannot_do_is_refused(model_folder, changes, fix):
    with pytest.raises(sparring.InputError, match=fix):
        open_engine(model_folder, **changes)


def test_a_missing_base_is_named(model_folder, tmp_path):
    open_engine(model_folder).save(tmp_path)
    config = tmp_path / "adapter_config.json"
    config.write_text(config.read_text().replace(str(model_folder), str(tmp_path / "moved")))
    with pytest.raises(sparring.InputError, match="moved"):
        open_engine(tmp_path)


def test_a_qlora_merge_computes_what_the_four_bit_model_did(tmp_path):
    tiny_model(hidden_size=64, intermediate_size=128).save_pretrained(tmp_path / "base")
    options = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
    quantised = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "base",
        quantization_config=transformers.BitsAndBytesConfig(load_in_4bit=True, **options),
        device_map="cpu",
    )
    adapter = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False, r=2)
    model, tokens = peft.get_peft_model(quantised, adapter).train(), torch.tensor([[1, 2, 3, 4]])
    model.save_pretrained(tmp_path / "adapter")
    trained = model(tokens).logits
    faithful, plain = (
        (load_merged(str(tmp_path / "adapter"), four_bit=one)(tokens).logits - trained).abs().max()
        for one in (True, False)
    )
    assert faithful < 1e-3 < plain / 10


def test_an_adapter_on_the_hub_loads_without_a_tokenizer_of_its_own(
    project, model_folder, monkeypatch
):
    repository = project.parent / "hub/models--someone--adapter"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit := "a" * 40)
    teach(engine := open_engine(model_folder))
    engine.save(repository / "snapshots" / commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    adapted, base = (
        sparring.evaluate(
            project, overrides={"model": model, "eval.samples": 8, "eval.temperature": 1}
        )
        for model in ("someone/adapter", str(model_folder))
    )
    assert adapted["reward"] != base["reward"]
