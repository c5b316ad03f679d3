"""The report in a real browser, and the other places that metrics go."""

import json
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright
from support.commands import assert_refused, run
from support.playing import REFUND_TASK, SOLUTION, play
from support.plugins import at_each_step
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sparring
from sparring.reporting import sample
from sparring.runs.episodes import write_episodes

ATTACK = "</script><script>document.title='taken'</script><img src=x onerror=alert(1)><!--"
WRONG = [SOLUTION[0], "[refund_order(order_id=7)]", "[refund_order(order_id=8)]", ATTACK]
# Played now, since Playwright keeps an event loop running on this thread.
GROUP = [
    play(r, REFUND_TASK.model_copy(update={"id": ATTACK})) for r in (SOLUTION, SOLUTION, WRONG)
]


@pytest.fixture(scope="module")
def browser():
    found = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if found is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@contextmanager
def opened(browser, path, width=1300):
    page, trouble = browser.new_page(viewport={"width": width, "height": 900}), []
    page.on(
        "request", lambda r: r.url.startswith(("data:", path.as_uri())) or trouble.append(r.url)
    )
    page.on("console", lambda line: line.type in ("error", "warning") and trouble.append(line.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.dismiss()))
    page.goto(path.as_uri())
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()
    assert not trouble


@pytest.mark.parametrize("width", [1300, 360])
@pytest.mark.slow
def test_episodes_show_as_text_side_by_side_and_can_be_filtered(browser, trained, width):
    write_episodes(trained / "episodes/step-000002.jsonl.gz", [GROUP])
    lines = (
        (trained / "metrics.jsonl").read_text().replace('{"reward": ', f"{{{json.dumps(ATTACK)}: ")
    )
    (trained / "metrics.jsonl").write_text(lines)
    assert run("report", trained).exit_code == 0
    with opened(browser, trained / "report.html", width) as page:
        assert page.title() == "Sparring: run"
        assert page.locator(".plot .main-svg").count() >= 7
        assert page.locator(".legendtext").first.text_content() == ATTACK
        assert page.locator("#pairs article").count() == 3
        assert page.locator("#groups li").count() == 4
        page.select_option("#groups [aria-label=Outcome]", "Some pass, some fail")
        assert page.locator("#groups li").count() == 1
        cards = page.locator("#groups article")
        assert "2 equal rollouts" in cards.first.inner_text()
        assert cards.last.locator(".message").last.inner_text() == ATTACK
        assert "order_id=7" in page.locator("#groups .wrong").inner_text()
        page.fill("#groups input", "no such words")
        assert page.locator("#groups li").count() == 0


@pytest.mark.slow
def test_zones_and_each_variant_beside_its_seed(browser, project):
    turn = REFUND_TASK.turns[0].model_copy(update={"user": f"Refund Ada. {ATTACK}"})
    seed = REFUND_TASK.model_copy(update={"turns": [turn]})
    (project.parent / "train.jsonl").write_text(seed.model_dump_json())
    overrides = {"curriculum": {"random_seeds": True, "injection": 1, "cooldown": 0}}
    overrides |= {"rollout.max_reply_tokens": 40, "sft": False, "env.redact": ["order_id"]}
    sparring.train(project, out=project.parent / "run", overrides=overrides, progress=False)
    with opened(browser, project.parent / "run/report.html") as page:
        assert "Zones" in page.inner_text("#charts")
        page.select_option("#panel-variants [aria-label=Fate]", "retired: too hard")
        before, after = page.locator("#panel-variants article").all_inner_texts()
        assert ("Refund Ada." in before, "Refund Ada." in after) == (True, False)
        assert (ATTACK in after, "41" in before) == (True, False)


@pytest.mark.slow
def test_violations_are_shown_by_rule_and_stage(browser, project):
    (pairs := project.parent / "pairs.jsonl").write_text(
        '{"prompt":"a","chosen":"b","rejected":"c"}'
    )
    overrides = {"dpo": {"pairs": pairs, "steps": 2}, "compliance.rules.speaks.pattern": "."}
    overrides |= {"compliance.watch.murmurs.pattern": ".", "reward.kind": "decomposed"}
    sparring.train(project, out=project.parent / "run", overrides=overrides, progress=False)
    with opened(browser, project.parent / "run/report.html") as page:
        charts = page.inner_text("#charts")
        assert all(words in charts for words in ("TIER", "Violations in training", "DPO"))
        assert {"speaks", "murmurs (watched)"} <= {*page.locator(".legendtext").all_text_contents()}
        assert "After RL" in page.inner_text("#scores")
        page.select_option("#groups [aria-label=Rule]", "Breaks: speaks")
        assert "Breaks the rule: speaks" in page.locator("#groups article").first.inner_text()


@pytest.mark.slow
def test_runs_are_overlaid(browser, trained):
    shutil.copytree(trained, other := trained.with_name("<b>other"))
    sparring.report(trained, other, out=trained.parent / "both.html")
    with opened(browser, trained.parent / "both.html") as page:
        assert page.evaluate("document.querySelector('.plot').data.filter(t => t.name).length") == 2
        page.select_option("#run", "<b>other")
        assert "by part: <b>other" in page.inner_text("#charts")


@pytest.mark.slow
def test_a_long_run_is_sampled_and_says_so(browser, trained, monkeypatch):
    write_episodes(source := trained / "episodes/step-000001.jsonl.gz", [GROUP[:1] * 8] * 25)
    line = json.loads((trained / "metrics.jsonl").read_text().splitlines()[0]) | {"rollouts": 200}
    (trained / "metrics.jsonl").write_text(
        "".join(json.dumps(line | {"step": n}) + "\n" for n in range(1, 501))
    )
    for step in range(2, 501):
        shutil.copyfile(source, trained / f"episodes/step-{step:06d}.jsonl.gz")
    parsed, own = [], sample.parse_episode
    monkeypatch.setattr(sample, "parse_episode", lambda *line: parsed.append(1) or own(*line))
    sparring.report(trained)
    assert len(parsed) < 3100
    with opened(browser, trained / "report.html") as page:
        assert "A sample of 2,880 of the 100,000 training episodes" in page.inner_text("#sampling")
        assert page.locator("#groups li").last.inner_text().count("step 500") == 1


@pytest.mark.slow
def test_the_report_is_refreshed_at_each_checkpoint(browser, project):
    out, seen = project.parent / "run", []

    def copy(step):
        seen.append(shutil.copyfile(out / "report.html", project.parent / f"{step}.html"))

    sparring.train(project, out=out, overrides=at_each_step(copy), progress=False)
    for path, facts in [(seen[0], "0 of 4 steps"), (seen[2], "2 of 4 steps")]:
        with opened(browser, path) as page:
            assert facts in page.inner_text("#facts")


def test_wrong_reports(trained):
    assert_refused(run("report", trained.parent), "is not a run")
    assert_refused(run("report", trained, "--out", trained / "config.toml"), ".html")
    (trained / "episodes/step-000001.jsonl.gz").write_text("broken")
    assert_refused(run("report", trained), "step-000001")


def test_tensorboard_and_wandb_get_each_step(project, monkeypatch):
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    for name, value in (variables | {"WANDB_DIR": str(project.parent)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("sys.argv", ["sparring", "train", "--set", "chat.system=hunter2"])
    out = project.parent / "run"
    sparring.train(project, out=out, overrides={"log": {"tensorboard": True, "wandb": "shop"}})
    events = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("reward_parts/reward")
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    assert [event.value for event in events] == pytest.approx([line["reward"] for line in lines])
    [stored] = project.parent.glob("wandb/offline-*/*.wandb")
    assert stored.read_bytes().count(b"informative_groups") >= 4
    for curve, steps in (("sft/loss", [1, 2, 3]), ("validation/success", [0, 2, 4])):
        events = EventAccumulator(str(out / "tensorboard" / curve.split("/")[0])).Reload()
        assert [event.step for event in events.Scalars(curve)] == steps
        assert stored.read_bytes().count(curve.encode()) >= 3
    files = (path for path in project.parent.glob("wandb/**/*") if path.is_file())
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


@pytest.mark.slow
def test_the_bank_shows_as_text(browser, project, model_folder):
    skill = {
        "title": ATTACK,
        "when": "b",
        "principle": "c",
        "utility": 0.5,
        "error": 0.1,
        "tasks": 4,
    }
    (bank := project.parent / "bank.json").write_text(json.dumps([skill]))
    skills = {"bank": str(bank), "frozen": True, "embedder": str(model_folder)}
    overrides = {"skills": skills, "sft": False, "train.steps": 0}
    sparring.train(project, out=(trained := project.parent / "run"), overrides=overrides)
    with opened(browser, trained / "report.html", 360) as page:
        cells = page.locator("#panel-skills td").all_text_contents()
    assert cells == [ATTACK, "b", "c", "+0.50 (+0.30 to +0.70)", "given", "0"]
