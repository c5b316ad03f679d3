"""TAT-QA's questions as tasks. The tables here are made up, in its layout."""

import json

import pytest
from support.data import published
from support.models import tiny_tokenizer
from support.playing import play_in
from support.variants import call

import sparring
from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.data.logs import read_logs
from sparring.data.tasks import read_tasks
from sparring.envs.finance.provider import TatQaProvider
from sparring.envs.finance.reports import ReportDesk
from sparring.envs.finance.tatqa import figures_of, read_cases
from sparring.envs.settings import EnvSettings
from sparring.recipes import config_file
from sparring.types import Call, Task

TABLE = [
    ["", "", "Year ended", ""],
    ["In thousands", "Note", "2019 $m", "31 May 2018"],
    ["Kites:", "", "", ""],
    ["Kite  sales", "4", "$1,250", "1,000"],
    ["Other", "", "7", "8"],
    ["String", "5", "$ (40.5)", "\u2014"],
    ["Other", "", "9", "6"],
    ["Tails", "", "25", "2,019"],
    ["", "", "1,300", "3,033"],
]


def asked(answer, derivation="", question="How much?"):
    kind = "arithmetic" if derivation else "span"
    record = {"question": question, "answer": answer, "derivation": derivation}
    return record | {"answer_type": kind, "answer_from": "table"}


def written(path, *reports):
    path.write_text(json.dumps([{"table": {"table": t}, "questions": q} for t, q in reports]))
    return path


def test_only_figures_that_a_label_and_a_year_identify_are_read():
    assert figures_of(TABLE) == {
        "Kite sales": {"2019": 1250, "2018": 1000},
        "String": {"2019": -40.5},
        "Tails": {"2019": 25, "2018": 2019},
    }
    assert figures_of([["", "Q1 2019", "Q2 2019"], ["Sales", "1", "2"]]) == {}
    assert figures_of([]) == {}


BOTH = ("get_two_years", "Kite sales", 2019, 2018)
SALES, TAILS = ("get_figure", "Kite sales", 2019), ("get_figure", "Tails", 2019)


@pytest.mark.parametrize(
    ("question", "calls", "result"),
    [
        (asked(["$1,250"]), [SALES], "1250"),
        (asked(250, "1,250 - 1,000"), [BOTH, ("subtract", 1250, 1000)], "250"),
        (asked(-250, "1,000-1,250"), [BOTH, ("subtract", 1000, 1250)], "-250"),
        (asked(25, "($1,250-$1,000)/$1,000"), [BOTH, ("percent_change", 1250, 1000)], "25"),
        (asked(1125, "(1,000+1,250)/2"), [BOTH, ("average", [1250, 1000])], "1125"),
        (asked(2, "25/1,250"), [TAILS, SALES, ("percent_of", 25, 1250)], "2"),
        (asked(0.02, "25/1,250"), [TAILS, SALES, ("divide", 25, 1250)], "0.02"),
    ],
)
def test_a_reference_gives_the_published_answer(tmp_path, question, calls, result):
    (case,) = read_cases(written(tmp_path / "dev.json", (TABLE, [question])))
    (turn,) = case.task("one").turns
    assert [(call.name, *call.arguments.values()) for call in turn.calls] == calls
    assert turn.reply_has == [result]
    assert turn.user == "Line items: Kite sales; String; Tails\nYears: 2018, 2019\n\nHow much?"


@pytest.mark.parametrize(
    "question",
    [
        asked(999, "1,250 - 1,000"),
        asked(1, "8 - 7"),
        asked(["kites"]),
        asked(["1,250"]) | {"answer_from": "text"},
    ],
)
def test_a_question_that_the_tools_cannot_answer_is_left_out(tmp_path, question):
    with pytest.raises(sparring.InputError, match="no question about a table"):
        read_cases(written(tmp_path / "dev.json", (TABLE, [question])))


def test_another_kind_of_file_is_refused(tmp_path):
    (path := tmp_path / "dev.json").write_text('[{"prompt": "Hello."}]')
    with pytest.raises(sparring.InputError, match="item 1: 'table' is missing"):
        read_cases(path)


def test_errors_say_how_to_recover():
    desk = ReportDesk(figures_of(TABLE))
    with pytest.raises(ValueError, match="for 2019 only"):
        desk.get_two_years("String", 2019, 2018)
    with pytest.raises(ValueError, match="Copy its name"):
        desk.get_figure("kites", 2019)
    with pytest.raises(ValueError, match="zero"):
        desk.percent_change(1, 0)


def test_the_recipe_trains_on_no_table_that_is_scored(tmp_path, own_cache, model_folder):
    def report(number):
        rows = [["", "2019", "2018"], ["Sales", str(100 + number), "50"]]
        return rows, [asked([str(100 + number)]), asked(["50"], question="And before?")]

    files = {
        "train": written(tmp_path / "dev.json", *map(report, range(12))),
        "test": written(tmp_path / "test.json", *map(report, range(12, 15))),
    }

    def tables(**given):
        provider = TatQaProvider(EnvSettings(kind="tatqa", tatqa=given))
        return {
            name: {task.state["figures"]["Sales"]["2019"] for task in read_tasks(path).values()}
            for name, path in provider.task_files().items()
        }

    everything = set(range(100, 112))
    assert tables(**files) == {"tasks": everything, "eval_tasks": {112, 113, 114}}
    sixth = {105, 111}
    assert tables(train=files["train"]) == {"tasks": everything - sixth, "eval_tasks": sixth}
    overrides = {f"env.tatqa.{key}": str(path) for key, path in files.items()}
    overrides |= {"model": str(model_folder), "chat.format": "compact", "env.set_aside": 0}
    found = sparring.check("tatqa-small", overrides=overrides)
    assert (found["trajectories"], found["rejected"]) == (24, [])


def test_a_trajectorys_slip_is_only_context_for_its_recovery(tmp_path, own_cache):
    rows = [["", "2019", "2018"], ["Kite sales", "100", "50"]]
    file = written(tmp_path / "dev.json", (rows, [asked(["100"])] * 40))
    provider = TatQaProvider(EnvSettings(kind="tatqa", tatqa={"train": file}))
    logs = read_logs(provider.own_file("trajectories")).values()
    entries = [entry for one in logs for entry in one.log if entry.calls]
    right = {(one.calls[0].arguments["item"] == "Kite sales", one.is_decision) for one in entries}
    assert right == {(True, True), (False, False)}


def test_a_spare_calculation_is_no_write(tmp_path, loop):
    turn = {"user": "Sales?", "calls": [call("get_figure", item="Sales", year=2019)]}
    task = Task(state={"figures": {"Sales": {"2019": 100}}}, turns=[turn])
    script = ["[get_figure(item='Sales', year=2019)]", "[add(values=[100])]", "It is 100."]
    assert play_in({"kind": "tatqa"}, [script], task, loop)[0].success


@pytest.mark.parametrize("style", ["compact", "hermes"])
@pytest.mark.parametrize(("remark", "broken"), [("", []), (" It is risk-free.", ["guarantee"])])
def test_looking_up_a_line_breaks_no_rule_whatever_its_name(style, remark, broken, loop):
    item = "Risk-free rate, expected"
    lookup = Call(name="get_figure", arguments={"item": item, "year": 2019})
    task = Task(state={"figures": {item: {"2019": 2}}}, turns=[{"user": "?", "calls": [lookup]}])
    written = ChatTemplate(tiny_tokenizer(), ChatSettings(format=style)).call_format.write([lookup])
    rules = str(config_file("tatqa-small").parent / "finance" / "rules.toml")
    script = [written, f"It is 2.{remark}"]
    [played] = play_in({"kind": "tatqa"}, [script], task, loop, None, style, compliance=rules)
    assert (played.conduct.violations, played.conduct.watched) == (broken, {"grey_area": False})


def test_a_third_of_the_published_questions_are_kept():
    assert len(read_cases(published("tatqa/tatqa_dataset_dev.json.gz"))) == 581
