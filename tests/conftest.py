import gc
import inspect
import json

import pytest
from hypothesis import settings
from support.models import tiny_model, tiny_tokenizer
from support.playing import REFUND_TURN, Shop

import sparring
from sparring.rollout.loop import BackgroundLoop

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=10, database=None)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=25)
settings.load_profile("quick")

# A random model solves nothing, so its groups get their signal from a reward on its tokens.
PROJECT_CODE = """
def even_tokens(episode):
    tokens = [token for segment in episode.segments for token in segment.completion]
    return sum(token % 2 == 0 for token in tokens) / len(tokens)
"""
PROJECT_CONFIG = """
model = {model}
[env]
tools = "shop.py:Shop"
tasks = "train.jsonl"
validation_tasks = "test.jsonl"
eval_tasks = "test.jsonl"
[reward]
kind = "shop.py:even_tokens"
[chat]
format = "compact"
[rollout]
max_reply_tokens = 6
[sft]
steps = 3
learning_rate = 7e-5
[train]
steps = 4
tasks_per_step = 1
group_size = 4
learning_rate = 1e-3
checkpoint_every = 2
[engine]
device = "cpu"
precision = "fp32"
"""


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that torch and transformers define


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny_model().save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture
def project(tmp_path, model_folder):
    """The path of a configuration that trains in a second, with its tools and tasks beside it."""
    (tmp_path / "shop.py").write_text(inspect.getsource(Shop) + PROJECT_CODE)
    lines = [json.dumps({"prompt": f"Say {word}.", "answer": word}) for word in "wxyz"]
    (tmp_path / "train.jsonl").write_text("\n".join(lines))
    held_out = {
        "state": {"orders": {"Ada": 41}},
        "turns": [{"user": REFUND_TURN["user"], "expect": {"refunded": [41]}}],
    }
    (tmp_path / "test.jsonl").write_text(json.dumps(held_out))
    config = tmp_path / "shop.toml"
    config.write_text(PROJECT_CONFIG.format(model=json.dumps(str(model_folder))))
    return config


@pytest.fixture
def trained(project):
    """A finished run of the project."""
    sparring.train(project, out=project.parent / "run", progress=False)
    return project.parent / "run"


@pytest.fixture
def loop():
    with BackgroundLoop() as running:
        yield running


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Keeps a test's indexes and generated files out of the user's cache."""
    monkeypatch.setattr("sparring.envs.cache.user_cache_path", lambda _: tmp_path / "cache")
