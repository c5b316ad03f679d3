"""The pool's rules, with the worked examples of RODS."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.playing import REFUND_TASK

from sparring.methods.curriculum.pool import Member, Pool, priority, zone
from sparring.methods.curriculum.settings import CurriculumSettings

PAPER = CurriculumSettings()


def variant(name):
    return Member(id=str(name), variant=REFUND_TASK, seed="original")


def pool_of(*members):
    return Pool(members={member.id: member for member in members})


def originals(count):
    return [Member(id=f"original-{n}", kind="ab"[n % 2]) for n in range(count)]


def around(mean, rollouts=4):
    return [mean - 0.01, mean + 0.01] * (rollouts // 2)


def test_boundary_tasks_are_ranked_by_their_variance():
    zones = [zone(around(mean), PAPER) for mean in (0.19, 0.20, 0.85, 0.86)]
    assert zones == ["hard", "boundary", "boundary", "mastered"]
    assert [priority(0.20), priority(0.85)] == pytest.approx([0.64, 0.51], abs=1e-4)


def test_seeds_keep_to_quotas_and_cool_down():
    means = [("base", 0.5), ("base", 0.55), ("miss_func", 0.7), ("miss_func", 0.9)]
    pool = pool_of(*(Member(id=str(mean), kind=kind, recent=around(mean)) for kind, mean in means))
    settings, rounds = CurriculumSettings(seeds=2, seeds_per_kind=1), []
    for pool.epoch in range(3):
        rounds.append([seed.id for seed in pool.choose_seeds(settings, 0)])
    assert rounds == [["0.5", "0.7"], ["0.55"], ["0.5", "0.7"]]  # unused quota lapses


def test_the_pool_grows_by_a_fifth_up_to_its_capacity():
    pool, sizes = pool_of(*originals(400)), [400]
    pool.queue = list(map(variant, range(1000)))
    for _ in range(4):
        for task in pool.members:
            pool.record(task, [0, 1, 0, 1], PAPER)
        assert pool.retire(PAPER) == {}
        injected, pruned = pool.inject(PAPER)
        sizes.append(len(pool.members))
    assert (sizes, len(injected), len(pruned)) == ([400, 480, 576, 691, 800], 138, 29)


def test_the_lowest_variance_is_pruned_first():
    groups = {"wide": [1, 0, 1, 0], "narrow": [0.75, 0.25, 0.75, 0.25], "flat": [0.5] * 4}
    pool, settings = pool_of(*originals(2), *map(variant, groups)), CurriculumSettings(capacity=3)
    for task, progress in groups.items():
        pool.record(task, progress, settings)
    assert [priority(pool.members[task].mean) for task in groups] == [1, 1, 1]
    pool.queue = list(map(variant, range(5)))
    assert [pool.inject(settings)[1] for _ in range(4)] == [["flat"], ["narrow"], ["wide"], []]
    assert len(pool.queue) == 2  # nothing measured is left to make room


def test_variants_retire_when_too_hard_or_mastered():
    visits = {"hard": [0.1, 0.5], "easy": [0.5, 0.9], "done": [0.5, 0.96], "lost": [0.5, 0.1]}
    pool = pool_of(*map(variant, visits))
    for task, means in visits.items():
        for mean in means:
            pool.record(task, around(mean, 16), PAPER)
    assert pool.model_copy(deep=True).retire(CurriculumSettings(retire=False)) == {}
    assert pool.retire(PAPER) == {"hard": "burn_in", "done": "drift", "lost": "drift"}
    assert (list(pool.members), pool.choose_seeds(PAPER, 0)) == (["easy"], [])


def test_a_task_whose_rollouts_all_stop_at_one_turn_is_too_hard():
    pool = pool_of(*originals(2), variant("stuck"))
    for task, progress in zip(pool.members, ([0.5] * 8, [0.25, 0.5] * 4, [0.5] * 8), strict=True):
        pool.record(task, progress, PAPER)
    helped, settings = pool.model_copy(deep=True), CurriculumSettings(hard_below=0, retire_below=0)
    assert pool.zones(PAPER) == {"hard": 2, "boundary": 1, "mastered": 0, "unmeasured": 0}
    assert [seed.id for seed in pool.choose_seeds(PAPER, 0)] == ["original-1"]
    assert pool.retire(PAPER) == {"stuck": "stuck"}
    assert (len(helped.choose_seeds(settings, 0)), helped.retire(settings)) == (3, {})


def test_a_measurement_takes_four_rollouts_from_any_number_of_visits():
    pool = pool_of(variant("new"))
    pool.record("new", [0, 0], PAPER)
    assert (pool.retire(PAPER), pool.zones(PAPER)["unmeasured"]) == ({}, 1)
    pool.record("new", [1, 1], PAPER)
    assert (pool.members["new"].first_mean, pool.zones(PAPER)["boundary"]) == (0.5, 1)


def test_random_seeds_ignore_the_zones():
    pool = pool_of(*(Member(id=str(n), recent=[n % 2] * 4) for n in range(8)))
    assert pool.choose_seeds(PAPER, 0) == []
    assert len(pool.choose_seeds(CurriculumSettings(random_seeds=True, seeds=5), 0)) == 5


def test_a_shortened_epoch_has_new_variants_and_then_the_least_visited():
    pool = pool_of(*originals(3), variant("new"))
    for task in ("original-0", "original-2"):
        pool.record(task, [1], PAPER)
    assert pool.due(CurriculumSettings(epoch_tasks=2), 0) == ["new", "original-1"]


SETTINGS = st.builds(
    CurriculumSettings,
    capacity=st.integers(1, 12),
    injection=st.sampled_from([0.2, 0.35, 1.0]),
    seeds=st.integers(1, 8),
    cooldown=st.integers(0, 2),
    random_seeds=st.booleans(),
    retire=st.booleans(),
    epoch_tasks=st.none() | st.integers(1, 10),
)


def epoch(pool, settings, rng):
    """Train on what is due, then cross the boundary, with three variants of each seed."""
    for task in pool.due(settings, pool.epoch):
        chance = rng.random()
        pool.record(
            task, [float(rng.random() < chance) for _ in range(rng.randint(1, 8))], settings
        )
    retired = pool.retire(settings)
    seeds = [seed.id for seed in pool.choose_seeds(settings, pool.epoch)]
    pool.queue += [variant((pool.epoch, seed, n)) for seed in seeds for n in range(3)]
    size, waiting = len(pool.members), [member.id for member in pool.queue]
    injected, pruned = pool.inject(settings)
    pool.epoch += 1
    assert injected == waiting[: len(injected)]
    assert len(injected) <= settings.injection * size + 1e-9
    return seeds, injected, [*retired, *pruned]


@given(SETTINGS, st.integers(5, 20), st.integers())
def test_the_cap_the_injection_share_and_the_originals_hold(settings, count, seed):
    pool, rng, seeded = pool_of(*originals(count)), random.Random(seed), []
    for _ in range(8):
        seeds, _, gone = epoch(pool, settings, rng)
        assert len(pool.synthetic) <= settings.capacity
        assert len(pool.members) - len(pool.synthetic) == count
        assert settings.retire or not gone
        assert len(seeds) <= settings.seeds
        cooling = seeded[-settings.cooldown :] if settings.cooldown else []
        assert not any(set(seeds) & earlier for earlier in cooling)
        seeded.append(set(seeds))


@given(SETTINGS, st.integers(), st.sets(st.integers(0, 7), min_size=1))
def test_a_pool_that_is_saved_and_loaded_goes_on_exactly(settings, seed, breaks):
    def history(breaks):
        pool, rng, events = pool_of(*originals(10)), random.Random(seed), []
        for number in range(8):
            pool = Pool.model_validate_json(pool.model_dump_json()) if number in breaks else pool
            events.append(epoch(pool, settings, rng))
        return events, pool

    assert history(breaks) == history(set())
