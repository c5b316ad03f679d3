"""The search environment, its retrievers, and runs in it."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest
import tomli_w
from fastapi import FastAPI, Request, Response
from support.commands import run
from support.library import QUESTIONS, WHERE, search_project, searching, write
from support.playing import play_in, results
from support.runs import metrics, outcome
from support.servers import scripted_model, serving

import sparring
from sparring.envs.search.corpus import read_corpus
from sparring.envs.search.index import Bm25Index
from sparring.envs.search.words import snippet
from sparring.types import Fault, Task

ASKED = Task(turns=[{"user": WHERE, "answer": "Tromsø"}], evidence=["Tin Harbour", "Ola Brandt"])
EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def play(tmp_path, loop):
    tasks = str(write(tmp_path / "questions.jsonl", QUESTIONS))

    def play_one(replies, task=ASKED, **search):
        env = {"kind": "search", "tasks": tasks, "search": {"hits": 1} | search}
        return play_in(env, [replies], task, loop, reward={"kind": "evidence"})[0]

    return play_one


def found(index, query, hits=3):
    return [document.id for document in asyncio.run(index.search(query, hits))]


def test_two_hops_earn_everything(play):
    episode = play([*searching("tin harbour", "Ola Brandt born"), "Tromsø."], snippet_words=5)
    assert results(episode) == [
        "Tin Harbour: Tin Harbour is a film",
        "Ola Brandt: She was born in Tromsø.",
    ]
    assert (episode.reward, episode.success, episode.findings.searches) == (1, True, 2)


@pytest.mark.parametrize(
    ("evidence", "hits", "queries"),
    [
        (["Glass Road (film)", "Ivo Lund"], 2, ["Glass Road", "Ivo Lund"]),
        (["Ivo Lund", "Glass Road (film)"], 2, ["Ivo Lund"]),
        (None, 1, [WHERE]),
    ],
)
def test_the_reference_searches_for_each_title_that_is_missing(play, evidence, hits, queries):
    [turn] = play(["?"], ASKED.model_copy(update={"evidence": evidence}), hits=hits).reference
    assert [action.call.arguments["query"] for action in turn.actions] == queries


def test_the_reference_searches_for_no_title_that_it_has_not_seen(play):
    asked = "Who directed the film that won nothing, and where was she born?"
    turns = [ASKED.turns[0].model_copy(update={"user": asked})]
    task = Task(turns=turns, evidence=["Ola Brandt", "Tin Harbour"])
    [turn] = play(["?"], task).reference
    assert [action.call.arguments["query"] for action in turn.actions] == [asked, "Ola Brandt"]


@pytest.mark.parametrize(("searches", "queries"), [(0, []), (1, [WHERE])])
def test_with_few_searches_the_reference_asks_the_question_or_just_answers(play, searches, queries):
    [turn] = play(["Tromsø"], searches=searches).reference
    assert [action.call.arguments["query"] for action in turn.actions] == queries
    assert turn.answer == "Tromsø"


def test_a_reminder_counts_down_the_searches_and_repeats_the_question(play):
    episode = play([*searching("zebra", "Tin Harbour"), "?"], searches=2, remind=True)
    first, last = (text.split("\n\n")[1].splitlines() for text in results(episode))
    assert (first[0], last[0]) == ("Searches left: 1.", "No searches are left.")
    assert first[1] == last[1] == f"Question: {WHERE}"
    assert episode.findings.evidence_recall == 0.5


def test_a_query_without_known_words_finds_nothing(play):
    assert results(play([*searching("zebra", " ", "?"), "?"])) == ["Nothing was found."] * 3


def test_a_flood_of_searches_meets_the_budget(play):
    flood = '[search(query="eels"), search(query="Tin Harbour"), search(query="Ola Brandt")]'
    episode = play([flood, *searching("Ola Brandt"), "?"], searches=2)
    faults = [action.result.fault for action in episode.turns[0].actions]
    assert faults == [None, None, Fault.TOOL_ERROR, Fault.TOOL_ERROR]
    assert episode.findings.evidence_recall == 0.5


def test_a_snippet_is_bounded_and_keeps_initials_in_their_sentence():
    text = "A film. It is by B. Reeves Eason of St. Louis. It is long."
    assert snippet("", text, "eason", 9) == "It is by B. Reeves Eason of St. Louis."
    assert len(snippet("", "長" * 9000, "長", 10)) == 120


def test_a_folder_is_indexed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    (docs := tmp_path / "docs" / "hr").mkdir(parents=True)
    (docs / "leave.MD").write_bytes(
        "\ufeff# Annual leave\r\n\r\nStaff get 25 days in Malmö.".encode()
    )
    (docs / "long_notes.txt").write_text("filler\n\n" * 900 + "The safe is in the cellar.")
    (docs / ".draft.md").write_text("cellar")
    documents = list(read_corpus(docs.parent))
    assert documents[0][:2] == ("hr/leave.MD", "Annual leave")
    assert sum(len(document.text.split()) for document in documents[1:]) == 906
    index = Bm25Index([docs.parent])
    assert found(index, "Where is MALMO?") == ["hr/leave.MD"]
    assert found(index, "cellar") == ["hr/long_notes.txt"]
    with monkeypatch.context() as patch:
        patch.delattr(Bm25Index, "_build")
        assert found(Bm25Index([docs.parent]), "leave") == ["hr/leave.MD"]
    (docs / "leave.MD").write_text("Thirty days.")
    assert found(Bm25Index([docs.parent]), "thirty") == ["hr/leave.MD"]


def test_a_name_finds_its_own_article_before_those_that_repeat_it(tmp_path):
    records = [
        {"title": "Ola Brandt Prize", "text": "Ola Brandt founded the Ola Brandt Prize."},
        {"title": "Ola Brandt (director)", "text": "She made films about the sea for forty years."},
        {"title": "Cod", "text": "A fish."},
    ]
    index = Bm25Index([write(tmp_path / "corpus.jsonl", records)])
    assert found(index, "ola brandt", 1) == ["Ola Brandt (director)"]
    assert found(index, "who founded it, Ola Brandt?", 1) == ["Ola Brandt Prize"]


def test_a_corpus_of_records(tmp_path):
    records = [{"id": 0, "contents": '"Eels"\nLong fish.'}, {"title": "Cod", "text": "A fish."}]
    path = write(tmp_path / "corpus.jsonl", records)
    assert list(read_corpus(path)) == [("0", "Eels", "Long fish."), ("Cod", "Cod", "A fish.")]
    with pytest.raises(sparring.InputError, match="line 1: not a document"):
        list(read_corpus(write(path, [{"body": "A fish."}])))
    with pytest.raises(sparring.InputError, match="has no documents"):
        list(read_corpus(write(path, [])))


def test_dense_retrieval_finds_other_words(play):
    replies = [*searching("slippery sea creatures"), "?"]
    assert results(play(replies)) == ["Nothing was found."]
    assert results(play(replies, retriever="dense")) == ["Eels: Eels are long fish."]


def test_a_remote_retriever_is_retried_and_its_failure_is_no_score(play):
    app, requests = FastAPI(), []

    @app.post("/retrieve")
    async def retrieve(request: Request):
        requests.append(body := await request.json())
        [query] = body["queries"]
        if query == "broken":
            return {"result": "none"}
        if len(requests) == 1:
            return Response(status_code=503)
        return {
            "result": [[{"document": {"id": "7", "contents": f'"{query}"\nText.'}, "score": 1}]]
        }

    with serving(app) as url:
        episode = play([*searching("Ola Brandt"), "?"], retriever="remote", url=url)
        broken = play(searching("broken"), retriever="remote", url=f"{url}/retrieve")
    assert requests[-2] == {"queries": ["Ola Brandt"], "topk": 1, "return_scores": True}
    assert (results(episode), episode.reward) == (["Ola Brandt: Text."], 0.25)
    assert broken.reward is None
    assert "does not answer as Search-R1" in broken.error


def test_questions_that_could_not_be_answered_are_refused(tmp_path, model_folder):
    config = search_project(tmp_path, model_folder)
    (bare := tmp_path / "bare.csv").write_text("question,answer,evidence\nWho?,Ola,ola.md\n")
    with pytest.raises(sparring.InputError, match=r"bare\.csv has no paragraphs"):
        sparring.evaluate(config, overrides={"env.eval_tasks": bare})
    (notes := tmp_path / "notes.md").write_text("Ola.")
    with pytest.raises(
        sparring.InputError, match=r"line 2: no search finds its evidence 'ola\.md'"
    ):
        sparring.evaluate(config, overrides={"env.eval_tasks": bare, "env.search.corpus": notes})
    bare.write_text(bare.read_text() + "Whom?,Ola,notes.md\n")
    checked = sparring.check(config, overrides={"env.eval_tasks": bare, "env.search.corpus": notes})
    assert "does not find all the evidence of the task at" in checked["warnings"][-1]


def test_a_run_keeps_its_paragraphs_and_is_resumed_and_scored_without_the_files(
    tmp_path, model_folder
):
    (source := tmp_path / "source").mkdir()
    config = search_project(source, model_folder, experts={}, continuation={})
    unbroken, resumed = tmp_path / "unbroken", tmp_path / "resumed"
    sparring.train(config, out=unbroken, overrides={"train.steps": 2, "train.decay": False})
    sparring.train(config, out=resumed, overrides={"train.decay": False})
    shutil.rmtree(source)
    sparring.train(resumed, resume=True, overrides={"train.steps": 2})
    assert outcome(resumed) == outcome(unbroken)
    assert metrics(resumed)[0]["evidence_recall"] == 0
    score = json.loads(run("eval", resumed, "--json").stdout)
    assert (score["em"], score["searches"], score["question_recall"]) == (0, 0, 0.5)
    assert "question itself finds 0.500" in run("eval", resumed).stdout
    assert run("chat", resumed, typed="Who?\n").stdout.startswith("agent")


def test_silver_questions_that_leak_their_answer_are_left_out(tmp_path, model_folder):
    def author(request):
        prompt = request["messages"][-1]["content"]
        asked = "Was Ivo Lund born in MALMO?" if "Answer: Malmö" in prompt else "Where is she from?"
        return json.dumps({"question": "Eels." if "Answer: no" in prompt else asked})

    config, out = search_project(tmp_path, model_folder), tmp_path / "silver.jsonl"
    write(Path(config["env"]["tasks"]), [record | {"question": None} for record in QUESTIONS])
    with pytest.raises(sparring.InputError, match=r"curriculum\.authors"):
        sparring.synth(config, out)
    with scripted_model(author) as (url, requests):
        settings = {"curriculum.authors": [{"url": url}], "curriculum.attempts": 1}
        made = sparring.synth(config, out, count=4, overrides=settings)
    assert made["rejected"] == {"leaks_the_answer": 1, "not_a_question": 1, "duplicate": 1}
    assert any("She was born in Tromsø." in one["messages"][-1]["content"] for one in requests)
    on_silver = {"env.tasks": out, "env.eval_tasks": out, "experts": True}
    sparring.train(config, out=tmp_path / "run", overrides=on_silver)
    expert = sparring.read_episodes(tmp_path / "run/episodes/step-000001.jsonl.gz")[-1]
    assert (expert.messages[0].content, expert.reward) == ("Where is she from?", 1)


def test_the_example_finds_all_its_evidence(model_folder):
    overrides = {"model": str(model_folder), "rollout.max_reply_tokens": 120}
    assert sparring.check(EXAMPLES / "handbook/agent.toml", overrides=overrides)["warnings"] == []


@pytest.mark.parametrize("recipe", ["david-grpo", "search-small"])
def test_the_recipes_run_both_phases(tmp_path, model_folder, recipe):
    tasks = write(tmp_path / "questions.jsonl", QUESTIONS)
    overrides = {"model": str(model_folder), "env.tasks": tasks, "env.eval_tasks": tasks}
    overrides["chat.format"] = "compact"  # a token is a byte here
    overrides |= {"experts.steps": 1, "train.steps": 2, "train.tasks_per_step": 1}
    sparring.train(
        recipe, out=tmp_path / "run", overrides=overrides | {"rollout.max_reply_tokens": 40}
    )
    assert [(m["expert_groups"], m["continuations"]) for m in metrics(tmp_path / "run")] == [
        (1, 0),
        (0, 1),
    ]


def test_skills_run_on_single_hop_and_multi_hop_questions(tmp_path, model_folder):
    single = {"question": "Who wrote it?", "answer": ["Nobody"]}
    tasks = write(tmp_path / "questions.jsonl", [QUESTIONS[0], single])
    overrides = {"model": str(model_folder), "env.tasks": tasks, "env.eval_tasks": tasks}
    overrides |= {"train.steps": 1, "train.tasks_per_step": 2, "rollout.max_reply_tokens": 2}
    overrides |= {"skills.embedder": str(model_folder), "engine.precision": "fp32"}
    with scripted_model(lambda _: "Title: Hops\nWhen: unsure\nDo: search twice") as (url, _):
        overrides["skills.writer.url"] = url
        sparring.train("sapo-search", out=tmp_path / "run", overrides=overrides)
    [line] = metrics(tmp_path / "run")
    assert (line["tasks"], line["rollouts"], line["skills"]["tested"]) == (2, 16, 1)


def test_a_comparison_has_the_measures_of_search(tmp_path, model_folder):
    (tmp_path / "base.toml").write_text(tomli_w.dumps(search_project(tmp_path, model_folder)))
    variants = {"plain": {}, "blind": {"continuation": {"blind": True}}}
    (file := tmp_path / "c.toml").write_text(
        tomli_w.dumps({"config": "base.toml", "seeds": [0], "variants": variants})
    )
    assert "yes/no" in run("compare", file, "--out", tmp_path / "out").stdout
    plain, blind = json.loads((tmp_path / "out/comparison.json").read_text())["variants"]
    assert (plain["rollouts"], blind["rollouts"]) == (6, 8)
    assert blind["search"]["evidence_recall"]["difference"]["mean"] == 0


def test_a_rule_after_front_matter_and_a_wordless_title_lose_no_text(tmp_path):
    (tmp_path / "refunds.md").write_text("---\na: b\n---\nPaid in May.\n\n---\n\n## See also\nTax.")
    (tmp_path / "band.md").write_text("# !!!\nFrom Sacramento.")
    index = Bm25Index([tmp_path])
    assert [found(index, query) for query in ("paid", "Sacramento")] == [
        ["refunds.md"],
        ["band.md"],
    ]


def test_a_retriever_that_hangs_is_retried_and_then_named(tmp_path, model_folder):
    app, queries = FastAPI(), []

    @app.post("/retrieve")
    async def retrieve(request: Request):
        queries.append(await request.json())
        await asyncio.sleep(1)

    config = search_project(tmp_path, model_folder)
    write(Path(config["env"]["tasks"]), QUESTIONS[:1])
    with serving(app) as url:
        remote = {"env.search.retriever": "remote", "env.search.url": url, "env.timeout": 2}
        with pytest.raises(sparring.InputError, match=r"no answer in 0\.5 s"):
            sparring.check(config, overrides=remote)
    assert len(queries) == 3
