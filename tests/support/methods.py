"""Each method's settings for a tiny model, under which every task is at the boundary."""

import json
from dataclasses import replace

import sparring
from sparring.data.tasks import format_tasks
from sparring.methods.skills.skill import Words
from sparring.methods.skills.writer import write_skill
from support.variants import call, task

METHODS = ("rods", "toolrla", "sapo", "david")


def refund(customer, order):
    calls = call("find_order", customer=customer), call("refund_order", order_id=order)
    return task({"orders": {customer: order}}, (f"Refund {customer}.", *calls), name=customer)


def with_methods(folder, embedder, methods=METHODS, names=("Mia", "Tom", "Eva", "Ben")):
    """Writes their files and the shop's training tasks into a folder, and returns overrides."""
    (folder / "train.jsonl").write_text(format_tasks(map(refund, names, range(51, 10**6))))
    (folder / "bank.csv").write_text("title,when,principle\nOne,first,be brief\nTwo,next,be kind\n")
    pair = {"prompt": "Well?", "chosen": "Yes.", "rejected": "No."}
    (folder / "pairs.jsonl").write_text(json.dumps(pair))
    skills = {"bank": str(folder / "bank.csv"), "embedder": str(embedder), "unit": 2, "shown": 1}
    tables = {
        "rods": {"curriculum": {"hard_below": 0, "retire_below": 0, "injection": 1, "cooldown": 0}},
        "toolrla": {
            "reward.kind": "decomposed",
            "compliance.rules.snoring.pattern": "zz",
            "dpo": {"pairs": str(folder / "pairs.jsonl"), "steps": 1},
        },
        "sapo": {"skills": skills | {"max_tokens": 4, "promote_every": 1, "similarity": 1}},
        "david": {"experts": {}, "continuation": {}},
    }
    usual = {"rollout.max_reply_tokens": 40, "env.validation_tasks": None}
    return usual | {key: value for name in methods for key, value in tables[name].items()}


def make_literate(monkeypatch):
    """A random model writes no skill, so whatever it writes is taken for one's title."""

    def read(text):
        return Words(title=text.encode().hex()[:500] or "-", when="asked", principle="try")

    async def write(model, brief, temperature):
        draft = await write_skill(model, brief, temperature)
        return replace(draft, words=read(str(draft.segment.completion)))

    monkeypatch.setattr("sparring.methods.skills.method.write_skill", write)


class ByTips(sparring.Reward):
    """A random model learns no task, so its progress is its tips', and its reward its tokens'."""

    def __call__(self, episode):
        return episode.success + episode.segments[0].completion[0] % 5 / 100

    def progress(self, episode):
        return len(episode.tips) / 4
