"""The `webshop` environment and its score."""

import json
from dataclasses import replace
from statistics import fmean

import pytest
from support.data import published
from support.playing import play_in, results
from support.runs import metrics
from support.servers import scripted_model

import sparring
from sparring.envs.games.settings import GameSettings
from sparring.envs.games.webshop.catalogue import read_catalogue
from sparring.envs.games.webshop.goals import Goal, shop_tasks
from sparring.envs.games.webshop.score import score, type_match
from sparring.launch.registry import read_config
from sparring.prepare.setup import set_up
from sparring.prepare.task_set import build_task_set
from sparring.progress import Observer
from sparring.training.warm_start import WarmStart

pytestmark = pytest.mark.usefixtures("own_cache")


def product(asin, name, pricing, **options):
    return {
        "asin": asin,
        "name": name,
        "pricing": pricing,
        "full_description": "It is machine washable.",
        "small_description": "Soft.",
        "query": "shirts",
        "product_category": "Clothes \u203a Men \u203a Shirts",
        "customization_options": {k: [{"value": v} for v in options[k]] for k in options},
    }


@pytest.fixture
def shop(tmp_path):
    sizes = ["Small", "Large", "XL/Tall", "Huge"]
    products = [
        product("B1", "Linen shirt", "$12.00 - $15.00", Color=["Navy Blue", "Red"], Size=sizes),
        product("B2", "Silk shirt", "$1,200.50"),
    ]
    wish = {"instruction": "Find me a slim fit shirt", "instruction_attributes": ["slim fit"]}
    notes = {"B1": wish | {"attributes": ["fit slim"]}, "B2": {}}
    (folder := tmp_path / "shop").mkdir()
    (folder / "items_shuffle_1000.json").write_text("\ufeff" + json.dumps(products), "utf-8")
    (folder / "items_ins_v2_1000.json").write_text(json.dumps(notes))
    return folder


def test_the_scores_parts_are_the_published_ones(shop):
    linen, silk = read_catalogue(shop).products.values()
    attributes = ["slim fit", "machine washable", "waterproof"]
    goal = Goal(asin="B1", attributes=attributes, options=["dark blue", "small"], most_price=20)
    # Listed in other words, found in the text, and absent. Both blues count as "blue".
    parts = score(linen, ["navy blue", "large"], goal, linen, str.split)
    assert parts == {"score": 4 / 6, "attributes": 2 / 3, "options": 0.5, "price": 1, "type": 1}
    parts = score(silk, [], goal, linen, str.split)
    assert parts == {"score": 1 / 6, "attributes": 1 / 3, "options": 0, "price": 0, "type": 1}
    assert score(replace(linen, title="Hat"), ["small"], goal, linen, str.split)["score"] == 0


@pytest.mark.parametrize(
    ("shared", "related", "match"),
    [(0, True, 0), (1, True, 0.1), (2, True, 1), (2, False, 0.5), (4, False, 0.5), (5, False, 1)],
)
def test_the_type_depends_on_shared_nouns_of_twenty(shop, shared, related, match):
    nouns = list(map(str, range(20)))
    wanted = replace(read_catalogue(shop).products["B1"], title=" ".join(nouns))
    bought = replace(wanted, title=" ".join(nouns[:shared]), query="other")
    bought = bought if related else replace(bought, categories=frozenset({"Clothes"}))
    assert type_match(bought, wanted, str.split) == match


def test_a_visit_through_every_page(shop, loop):
    splits = shop_tasks(GameSettings(data=shop))
    assert [len(tasks) for tasks in splits.values()] == [5, 2, 1]
    every = [task for tasks in splits.values() for task in tasks]
    [task] = [
        one for one in every if "color: red, and size: xl | tall, and price" in one.turns[0].user
    ]
    browsing = ["search[silk shirt]", "click[buy now]", "click[next >]", "Click[B1]"]
    reading = ["click[features]", "click[red]", "click[< prev]", "click[red]"]
    scripts = [
        [*browsing, *reading, "click[xl | tall]", "click[buy now]"],
        [*browsing, "click[red]", "click[< prev]", "click[b1]", "click[buy now]"],
    ]
    env = {"kind": "webshop", "game": {"data": shop, "results": 1, "nouns": "words"}}
    right, forgetful = play_in(env, scripts, task, loop, call_format="plain")
    assert [(e.success, e.reward, e.stop) for e in (right, forgetful)] == [
        (True, 1, "done"),
        (False, 0.5, "done"),
    ]
    pages = results(right)
    assert pages[0].startswith("[b2] Silk shirt, $1200.50\n[next >] [back to search]\nActions:")
    assert [n for n, page in enumerate(pages) if page.startswith("Nothing happens")] == [1, 5]
    assert results(forgetful)[-1] == "Bought. Not as asked: options."


def test_a_teachers_visit_is_imitated_with_its_opening_once(shop, model_folder, loop):
    def shopper(request):
        wanted = request["messages"][0]["content"].partition("color: ")[2].split(", and ")
        clicks = ["b1", wanted[0], wanted[1].removeprefix("size: "), "buy now"]
        actions = ["search[shirt]", *(f"click[{click}]" for click in clicks)]
        return [("act", {"action": actions[len(request["messages"]) // 2]})]

    with scripted_model(shopper) as (url, _):
        tables = {"env": {"kind": "webshop", "game": {"data": shop, "nouns": "words"}}}
        config = read_config(tables, {"sft.teacher.url": url, "sft.teacher.tasks": 1})
        setup = set_up(build_task_set(config, loop), str(model_folder))
        (warm_start := WarmStart(setup, config.sft, [])).complete(Observer())
    [taught] = warm_start.trajectories
    assert taught.words(0).count("Actions: search[...]") == 1


@pytest.mark.parametrize("recipe", ["webshop-small", "sapo-webshop"])
@pytest.mark.slow
def test_the_recipes_train(recipe, shop, model_folder, tmp_path):
    small = {"model": str(model_folder), "skills.embedder": str(model_folder)}
    small |= {"env.game.data": shop, "env.game.nouns": "words", "skills.max_tokens": 2}
    small |= {"train.steps": 1, "train.tasks_per_step": 1, "engine.precision": "fp32"}
    if recipe == "webshop-small":
        small |= {"sft.steps": 1, "sft.batch_size": 1, "train.group_size": 4}
    else:
        small |= {"rollout.max_reply_tokens": 2, "rollout.max_replies_per_turn": 2}
    summary = sparring.train(recipe, out=tmp_path / "run", overrides=small, progress=False)
    assert summary["hardware"]["call_format"] == "plain"
    assert metrics(tmp_path / "run")[0]["skills"]["malformed"] == 1


def test_a_shopper_who_knows_the_target_scores_at_least_95_percent(loop):
    game = {"data": published("webshop"), "nouns": "words", "tasks": 1, "held_out": 150}
    task_set = build_task_set(read_config({"env": {"kind": "webshop", "game": game}}, {}), loop)
    assert fmean(ready.reference[0].state["score"] for ready in task_set.eval_tasks) >= 0.95


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("items_ins_v2_1000.json", None, "has no items_ins_v2.json"),
        ("items_shuffle_1000.json", "[{", "not valid JSON"),
        ("items_shuffle_1000.json", '[{"asin": "B1"}]', "product 1 is not as"),
        ("items_shuffle_1000.json", json.dumps([product("B1", None, "")]), "name is no text"),
        ("items_ins_v2_1000.json", '{"B1": {}}', "no synthetic goals"),
    ],
)
def test_wrong_files_are_refused(shop, name, text, message):
    (shop / name).unlink() if text is None else (shop / name).write_text(text)
    with pytest.raises(sparring.InputError, match=message):
        shop_tasks(GameSettings(data=shop))


def test_check_counts_the_walkthroughs_as_examples_of_acting(shop, model_folder):
    small = {"model": str(model_folder), "skills": False}
    small |= {"env.game.data": shop, "env.game.nouns": "words"}
    found = sparring.check("webshop-small", overrides=small)
    assert "which 0 of" not in found["outlook"]["data"]
    assert "'act'" in found["outlook"]["data"]
