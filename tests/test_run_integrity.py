"""What a run folder may hold, what a resumed run may change, and what counts as held out."""

import gzip
import json
import re

import pytest
from support.methods import with_methods
from support.runs import outcome

import sparring
from sparring import InputError


def train(project, overrides, name="run", **options):
    return sparring.train(project, out=project.parent / name, overrides=overrides, **options)


def test_redacted_values_are_in_no_file_of_a_run_that_still_resumes(project, model_folder):
    names = ("Miaxq", "Tomxq", "Evaxq", "Benxq")
    overrides = with_methods(project.parent, model_folder, ["rods"], names)
    tasks = project.with_name("train.jsonl")
    tasks.write_text(re.sub(r'"id":"\w+"', '"id":""', tasks.read_text()))
    broken = {"messages": [{"role": "tool", "tool_call_id": "Miaxq", "content": ""}]}
    fine = {
        "messages": [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hi."}]
    }
    (path := project.with_name("logs.jsonl")).write_text(
        f"{json.dumps(broken)}\n{json.dumps(fine)}"
    )
    overrides |= {"env.redact": ["customer"], "sft.trajectories": str(path), "train.decay": False}
    overrides |= {"train.tasks_per_step": 4, "train.group_size": 4}
    assert train(project, overrides | {"train.steps": 3})["curriculum"]["accepted"]
    run, [private] = project.parent / "run", project.parent.glob("run-private-*")
    for file in filter(lambda one: one.is_file() and one.suffix != ".safetensors", run.rglob("*")):
        data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        assert not [name for name in names if name.encode() in data], file
    assert {path.name for path in private.iterdir()} == {"tasks", "curriculum", "rejected.json"}
    assert not private.stat().st_mode & 0o077
    sparring.train(out=run, resume=True, overrides={"train.steps": 4})
    train(project, overrides | {"train.steps": 4}, "unbroken")
    assert outcome(run) == outcome(project.parent / "unbroken")


def test_a_run_does_not_resume_on_other_code(project):
    code, helper = project.with_name("shop.py"), project.with_name("shop_helper.py")
    helper.write_text("FEE = 1")
    code.write_text(original := "import shop_helper\n" + code.read_text())
    train(project, {"train.steps": 0})
    code.write_text(f"# A comment changes nothing.\n{original}")
    train(project, {"train.steps": 1}, resume=True)
    for file, old, new in ((code, '"ok"', '"fine"'), (helper, "1", "2")):
        file.write_text((before := file.read_text()).replace(old, new))
        with pytest.raises(InputError, match=r"tools' code.*digests\.json"):
            train(project, {"train.steps": 2}, resume=True)
        file.write_text(before)
    helper.write_text("FEE = 3")
    (project.parent / "run/digests.json").unlink()
    assert train(project, {"train.steps": 2}, resume=True)["steps"] == 2


@pytest.mark.usefixtures("own_cache")
def test_nor_on_another_corpus(tmp_path, model_folder):
    (tmp_path / "notes.md").write_text("The key is w.")
    (tmp_path / "train.csv").write_text("question,answer\nWhich key?,w")
    env = {"kind": "search", "tasks": str(tmp_path / "train.csv")}
    config = {
        "model": str(model_folder),
        "env": env | {"search": {"corpus": [tmp_path / "notes.md"]}},
    }
    config |= {"train": {"steps": 0}, "rollout": {"max_reply_tokens": 4}}
    sparring.train(config, out=tmp_path / "run")
    (tmp_path / "notes.md").write_text("The key is x.")
    with pytest.raises(InputError, match="corpus"):
        sparring.train(config, out=tmp_path / "run", resume=True)


def asked(run, pattern):
    files = run.glob(f"episodes/{pattern}")
    return {one.task.turns[0].user for file in files for one in sparring.read_episodes(file)}


@pytest.mark.parametrize("eval_tasks", [None, "train.jsonl"])
def test_without_held_out_tasks_some_are_never_trained_on(project, eval_tasks):
    rows = [json.dumps({"prompt": f"Say {n}.", "answer": n}) for n in range(8)]
    project.with_name("train.jsonl").write_text("\n".join(rows))
    overrides = {"env.eval_tasks": eval_tasks and str(project.with_name(eval_tasks))}
    summary = train(project, overrides | {"train.tasks_per_step": 2})
    scored, trained = (asked(project.parent / "run", name) for name in ("eval-base*", "step-*"))
    assert (summary["held_out"], len(scored), len(trained), scored & trained) == (True, 1, 7, set())
    assert sparring.evaluate(project.parent / "run")["tasks"] == 1
    untrained = sparring.evaluate(project, overrides=overrides)
    assert (untrained["tasks"], untrained["held_out"]) == (8, False)


def test_a_held_out_task_with_a_twin_in_training_is_not_scored(project):
    rows = [{"prompt": prompt, "answer": "w"} for prompt in ("SAY w!", "Say v.")]
    project.with_name("test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert train(project, {"train.steps": 0})["eval"]["final"]["tasks"] == 1
    assert asked(project.parent / "run", "eval-base*") == {"Say v."}
