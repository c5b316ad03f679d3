"""Does the test of a skill tell help from noise, and who writes the better ones?

Both questions are put to a model that `skills-small` has warmed or trained, on its warehouse.

`planted` tests a helpful, an irrelevant and a misleading skill for one rule. It measures each one's
effect on 1,024 rollouts a side, and how often it is promoted in 40 fresh trials.

`writers` has the policy and the model at `--url` read the same failed rollout for each of the 24
rules, with no bank. Each skill's utility is measured on 64 rollouts a side. The outside writer sees
only three general examples.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from itertools import count
from statistics import fmean, stdev

import numpy as np

from sparring.api.settings import settings_to_play
from sparring.launch.loading import load_on_backend
from sparring.methods.skills.bank import Bank
from sparring.methods.skills.prompts import telling_attempts
from sparring.methods.skills.settings import SkillSettings, WriterSettings
from sparring.methods.skills.similarity import Similarity
from sparring.methods.skills.skill import Skill
from sparring.methods.skills.utility import measure
from sparring.methods.skills.writer import Brief, write_skill
from sparring.prepare.language_models import connect
from sparring.prepare.models import weights_of
from sparring.prepare.setup import set_up
from sparring.prepare.task_set import build_task_set
from sparring.progress import Observer
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.loop import BackgroundLoop
from sparring.training.advisor import query_of

GOODS = "glass"  # which must go by sea
PLANTED = {
    "helpful": Skill(title="Glass", when="shipping glass", principle='use carrier="sea"'),
    "irrelevant": Skill(title="Manners", when="greeting a customer", principle="be polite"),
    "misleading": Skill(title="Glass", when="shipping glass", principle='use carrier="van"'),
}
HALF, LARGE_SAMPLE, TRIALS, SIMULATED = 4, 256, 40, 4000
RULES = [(0.0, 1), (1.645, 1), (1.645, 3)]  # margin, and units of evidence


class Bench:
    """Plays a rule's four training tasks, with fresh random draws each time."""

    def __init__(self, run, loop):
        config = settings_to_play("skills-small", {"model": run, "skills": False}, None)
        setup = set_up(build_task_set(config, loop), weights := weights_of(config.model))
        self.model, self.seeds = load_on_backend(setup, weights, Observer()), count()
        self.units = defaultdict(list)
        for ready in setup.splits["tasks"]:
            self.units[ready.task.state["goods"]].append(ready)

    def play(self, unit, skill, size):
        tips = (skill.tip,) if skill else ()
        attempts = [
            [
                RolloutRequest(replace(one, tips=tips), next(self.seeds), 1.0, None, 0)
                for _ in range(size)
            ]
            for one in unit
        ]
        return self.model.runner.play_groups(attempts)

    def outcomes(self, unit, skill, size):
        """Progress by task and rollout."""
        return np.array([[one.progress for one in group] for group in self.play(unit, skill, size)])


def promotion_rate(base, augmented, margin, units, similarity):
    """Of trials that each take the next rollouts of both tables, through a real bank."""
    settings = SkillSettings(margin=margin, trials=units)
    shape = (len(base), -1, units, HALF)
    trials = np.stack([base.reshape(shape), augmented.reshape(shape)]).transpose(2, 3, 1, 0, 4)
    promoted = []
    for trial in trials.tolist():
        bank = Bank(settings)
        for unit in trial:
            bank.store(PLANTED["helpful"], measure(unit))
            bank.dismiss()
            if not bank.having():
                break
        promoted.append(bool(bank.promote(similarity)))
    return fmean(promoted)


def planted(bench):
    unit, rng, nothing = bench.units[GOODS], np.random.default_rng(0), Similarity(None)
    without = bench.outcomes(unit, None, LARGE_SAMPLE)
    fresh = TRIALS * HALF * max(units for _, units in RULES)
    results = {"success_without": without.mean()}
    for name, skill in PLANTED.items():
        large = bench.outcomes(unit, skill, LARGE_SAMPLE)
        effect = measure(zip(without.tolist(), large.tolist(), strict=True))
        played = [bench.outcomes(unit, one, fresh) for one in (None, skill)]
        results[name] = {"effect": effect.utility, "error": effect.error}
        for margin, units in RULES:
            size = (len(unit), SIMULATED * HALF * units)
            coins = [rng.random(size) < one.mean(1, keepdims=True) for one in (without, large)]
            seen = [table[:, : TRIALS * HALF * units] for table in played]
            results[name][f"margin {margin}, {units} units"] = {
                "predicted": promotion_rate(*(1.0 * one for one in coins), margin, units, nothing),
                "observed": promotion_rate(*seen, margin, units, nothing),
            }
    return results


def writers(bench, url, loop):
    """Both writers read the same rollouts. A skill that is malformed counts as no gain."""
    runner, units = bench.model.runner, list(bench.units.values())
    briefs = [
        Brief(query_of(unit[0]), telling_attempts(bench.play(unit, None, HALF), 1), [], seed)
        for seed, unit in enumerate(units)
    ]
    policy = replace(runner.language_model(), reply_tokens=32)
    drafts = {"policy": runner.gather([write_skill(policy, one, 1.0) for one in briefs])}
    if url:
        outsider = connect(WriterSettings(url=url, max_tokens=96, timeout=3600), loop)
        asked = [loop.submit(write_skill(outsider, brief)) for brief in briefs]
        drafts["outside"] = [future.result() for future in asked]
    without = [bench.outcomes(unit, None, 16).mean() for unit in units]
    results = {"success_without": fmean(without)}
    for name, written in drafts.items():
        gains = [
            bench.outcomes(unit, draft.words, 16).mean() - base if draft.words else 0.0
            for unit, draft, base in zip(units, written, without, strict=True)
        ]
        results[name] = {
            "utility": fmean(gains),
            "error": stdev(gains) / len(gains) ** 0.5,
            "malformed": sum(draft.words is None for draft in written),
            "skills": [draft.words and draft.words.tip for draft in written],
        }
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", choices=["planted", "writers"])
    parser.add_argument("run", help="a run of skills-small, or one of its checkpoints")
    parser.add_argument("--url", help="the outside writer, as `sparring serve` prints it")
    options = parser.parse_args()
    with BackgroundLoop() as loop:
        bench = Bench(options.run, loop)
        is_planted = options.question == "planted"
        print(
            json.dumps(
                planted(bench) if is_planted else writers(bench, options.url, loop), indent=2
            )
        )


if __name__ == "__main__":
    main()
