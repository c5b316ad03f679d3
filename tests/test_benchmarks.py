"""Outside benchmarks: their scorers, `sparring eval --benchmark`, and their place in `compare`."""

import json
import tarfile

import pytest
from fastapi import Response
from support import references
from support.commands import assert_refused, run
from support.data import published
from support.servers import scripted_model, serving

import sparring
from sparring.benchmarks import acebench, api_bank, bfcl
from sparring.benchmarks.question import Answer
from sparring.benchmarks.running import choose_questions
from sparring.engine.batcher import Batcher
from sparring.openai_api.gate import Gate
from sparring.serving.deployment import find_deployment
from sparring.serving.routes import make_app
from sparring.types import Call

# The published checker can accept no answer to these.
BROKEN_IN_BFCL = {
    *(f"simple_java_{number}" for number in (36, 64, 65)),
    *("live_simple_106-63-0", "live_simple_112-68-0"),
    *("live_multiple_862-181-3", "live_multiple_964-207-0"),
}
SYSTEM = """Tools:
1. Name: Refund
Description: Refund orders.
Parameters: {'ids': {'type': 'list', 'description': 'Which.'}}
2. Find: Find a customer's orders.
Parameters: {'name': {'type': 'str', 'description': 'Whose.'}}
"""
HISTORY = """<user>Refund Ada.</user>
<tool_call>\n{{"name": "Find", "parameters": {{"name": "Ada"}}}}\n</tool_call>
<obs> [{0}] </obs>
<user>Go on.</user>"""


def assert_scores_its_references(questions, reference, broken=frozenset()):
    assert {one.id for one in questions if not one.is_right(reference(one))} == broken
    picky = [question for question in questions if question.expected is not True]
    for question in picky:
        assert not any(map(question.is_right, references.mutations(reference(question))))


def test_api_bank_scores_its_references_and_no_mutation():
    questions = api_bank.questions(published("api_bank"))
    assert len(questions) == 399 + 67 + 131
    assert_scores_its_references(questions, references.api_bank)
    unoffered = [q.id for q in questions if q.expected["name"] not in {t.name for t in q.tools}]
    assert unoffered == [f"level-2-{number}" for number in (6, 13, 14, 19, 25, 54)]


def test_acebench_scores_its_references_and_no_mutation():
    questions = acebench.questions(published("acebench/data_en.tar.gz"))
    assert len(questions) == 823 + 150
    assert_scores_its_references(questions, references.acebench)
    for question in (one for one in questions if one.category.startswith("special")):
        assert not question.is_right(Answer(text="I am sorry."))
        only_the_phrase = Answer(text=acebench.PHRASES[question.category])
        assert question.is_right(only_the_phrase) == (question.category == "special_irrelevant")


def test_bfcl_scores_its_references_and_no_mutation():
    try:
        questions = bfcl.questions()
    except sparring.SparringError:
        pytest.skip("pip cannot download the bfcl-eval wheel here")
    assert len(questions) == 3641
    assert_scores_its_references(questions, references.bfcl, BROKEN_IN_BFCL)
    irrelevant = next(one for one in questions if one.category == "irrelevance")
    assert not any(irrelevant.is_right(Answer(fault=f)) for f in ("context_length", "reply_length"))
    chosen = choose_questions("bfcl", None, ["parallel", "simple_java", "live_par"], 1)
    assert len({question.category for question in chosen}) == 4


@pytest.fixture
def bank(tmp_path, monkeypatch):
    """Twenty questions on the first level and two on the second, in API-Bank's form."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bank").mkdir()
    for level, count in ((1, 20), (2, 2)):
        records = [
            {
                "system": SYSTEM,
                "user": HISTORY.format(n),
                "answer": [{"name": "Refund", "parameters": {"ids": f"[{n}]"}}],
            }
            for n in range(count)
        ]
        (tmp_path / f"bank/level-{level}-api_processed.json").write_text(json.dumps(records))
    return tmp_path / "bank"


def refunds_even_orders(request):
    called, result = request["messages"][1:3]
    assert called["tool_calls"][0]["id"] == result["tool_call_id"]
    assert [tool["function"]["name"] for tool in request["tools"]] == ["Refund", "Find"]
    ids = json.loads(result["content"])
    return [("Refund", {"ids": ids})] if ids[0] % 2 == 0 else "No."


def evaluate(source, data, benchmark="api-bank", **options):
    return sparring.evaluate(source, benchmark=benchmark, data=data, progress=False, **options)


def test_a_url_is_scored_by_category_and_never_asked_twice(bank):
    with scripted_model(refunds_even_orders) as (url, requests):
        few = evaluate(url, bank, limit=3, categories=["level-1"])
        assert (few["tasks"], len(requests), list(few["by_category"])) == (3, 3, ["level-1"])
        with open(few["file"], "a") as sheet:  # noqa: PTH123
            sheet.write('{"format_version": 1, "id": "cut off')
        result = run("eval", url, "--benchmark", "api-bank", "--data", bank)
        assert len(requests) == 22
        assert "3 answers are from before" in result.stdout
        assert "level-1     0.500  0.30 to 0.70     20" in result.stdout
        with pytest.raises(sparring.InputError, match=r"max_tokens.*another --out"):
            evaluate(url, bank, overrides={"remote.max_tokens": 5})


def test_a_failing_server_costs_only_its_questions_which_are_asked_again(bank):
    down = {"[0]"}

    def answer(request):
        is_down = request["messages"][2]["content"] in down
        return Response(status_code=400) if is_down else refunds_even_orders(request)

    with scripted_model(answer) as (url, _):
        first = evaluate(url, bank)
        assert (first["success"], first["faults"]) == (9 / 22, {"no_reply": 2})
        assert "2 questions count as wrong" in first["warnings"][0]
        down = {f"[{n}]" for n in range(20)}
        with pytest.raises(sparring.SparringError, match="The same command continues"):
            evaluate(url, bank, out="other.jsonl")
        down = set()
        assert evaluate(url, bank)["success"] == 0.5


def test_a_served_model_is_told_from_another_of_its_name(model_folder, bank):
    def score(longest):
        deployment = find_deployment(str(model_folder), {"rollout.max_context_tokens": longest})
        gate = Gate(None, 10_000, True)
        with (
            Batcher(deployment.load(print)[0]) as batcher,
            serving(make_app(deployment, batcher, gate, print)) as url,
        ):
            return evaluate(f"{url}/v1", bank)

    first, second = score(9), score(10)
    assert first["file"] != second["file"]
    assert (first["faults"], first["warnings"]) == ({"context_length": 22}, [])


def test_acebench_dialogues_pass_only_whole_and_calls_may_come_in_any_order(tmp_path):
    name = "data_normal_multi_turn_user_adjust.json"
    tool = {"name": "shop.buy", "description": "Buy.", "arguments": {"type": "dict"}}
    wanted = {"shop.buy_1": {"item": "Tea"}, "shop.buy_2": {"item": "green tea"}}
    said = {"0_0": "user: Two\nsystem: Of what?\nuser: Tea", "0_1": "user: No", "1_0": "user: Tea"}
    (tmp_path / "possible_answer").mkdir()
    (tmp_path / name).write_text(
        "\n".join(json.dumps({"id": k, "question": v, "function": [tool]}) for k, v in said.items())
    )
    (tmp_path / "possible_answer" / name).write_text(
        "\n".join(json.dumps({"id": key, "ground_truth": wanted}) for key in said)
    )
    with tarfile.open(archive := tmp_path / "data.tar.gz", "w:gz") as packed:
        for member in (name, "possible_answer"):
            packed.add(tmp_path / member, f"data_en/{member}")
    calls = [("shop_buy", {"item": "Green-Tea"}), ("shop_buy", {"item": "tea"})]
    with scripted_model(lambda r: calls if r["messages"][-1]["content"] == "Tea" else "") as server:
        result = evaluate(server[0], archive, "acebench", out=tmp_path / "answers.jsonl")
    assert (result["tasks"], result["success"]) == (2, 0.5)
    first = acebench.questions(archive)[0]
    assert [message.role for message in first.messages] == ["user", "assistant", "user"]
    twice = [Call(name="shop_buy", arguments={"item": item}) for item in ("green tea", "milk")]
    assert not first.is_right(Answer(calls=twice))  # one call cannot stand for both


def test_compare_shows_a_runs_own_results_and_those_of_other_harnesses(project, bank):
    (file := project.parent / "versus.toml").write_text(
        'config = "shop.toml"\nseeds = [0]\n[variants.only]\nsft = false\ntrain.steps = 1'
    )
    [folder] = sparring.compare(file, out="out", progress=False)["variants"][0]["runs"]
    brief = {"rollout.max_reply_tokens": 3}
    result = evaluate(folder, bank, limit=2, overrides=brief)
    assert (result["success"], result["faults"]) == (0, {"reply_length": 4})
    evaluate(folder, bank, limit=1, categories=["level-1"], overrides=brief)  # changes nothing
    cramped = evaluate(folder, bank, limit=1, out="b", overrides={"rollout.max_context_tokens": 9})
    assert cramped["faults"] == {"context_length": 2}

    def played(task, reward, ended="user_stop"):
        return {"task_id": task, "termination_reason": ended, "reward_info": {"reward": reward}}

    tries = [played("a", 1), played("a", 0), played("b", 1), played("c", 0, "infrastructure_error")]
    verdicts = {"0": "AnswerStatus.Solved", "1": "AnswerStatus.Unsure"}
    files = {
        "tau2/x/results.json": {
            "info": {"environment_info": {"domain_name": "retail"}},
            "simulations": tries,
        },
        "bfcl-harness/m/BFCL_v4_memory_kv_score.json": {"accuracy": 0.2, "total_count": 155},
        "acebench-harness/data_agent_multi_step_score.json": {
            "end_to_end_accuracy": 0.1,
            "total_count": 20,
        },
        "stabletoolbench/G1_tool_mine.json": {"7": {"is_solved": verdicts}},
    }
    for name, content in files.items():
        (path := project.parent / folder / "benchmarks" / name).parent.mkdir(parents=True)
        path.write_text(json.dumps(content))
    found = sparring.compare(file, out="out", progress=False)["variants"][0]["benchmarks"]
    assert {name: (one["mean"], one["tasks"]) for name, one in found.items()} == {
        "acebench-harness/agent_multi_step": (0.1, 20),
        "api-bank/level-1": (0, 2),
        "api-bank/level-2": (0, 2),
        "bfcl-harness/memory_kv": (0.2, 155),
        "stabletoolbench/G1_tool": (0.75, 1),
        "tau2/retail": (0.75, 2),
    }
    assert "0.200 of 155" in run("compare", file, "--out", "out").stdout
    path.write_text("[]")
    assert_refused(run("compare", file, "--out", "out"), path.name, "no result of stabletoolbench")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--benchmark apibank", "Did you mean 'api-bank'"),
        ("--benchmark api-bank", "--data"),
        ("--benchmark acebench --data bank", "holds no"),
        ("--benchmark api-bank --data absent", "there is no absent"),
        ("--benchmark api-bank --data bank --category level-7", "no category"),
        ("--benchmark api-bank --data bank --out shop.py", "holds something else"),
        ("--limit 3", "need --benchmark"),
    ],
)
def test_wrong_input_is_refused(project, model_folder, bank, options, words):
    result = run("eval", model_folder, *options.split())
    assert result.exit_code == 2
    assert words in result.stderr


def test_an_empty_file_is_refused(model_folder, bank):
    (bank / "level-2-api_processed.json").write_text("")
    with pytest.raises(sparring.InputError, match=r"level-2-api_processed\.json is empty"):
        evaluate(model_folder, bank)
