"""Question files, in each layout that they are published in."""

import gzip
import json
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet
from support.data import published
from support.library import PARAGRAPHS, QUESTIONS, WHERE, hotpot, write

from sparring import InputError
from sparring.envs.search.questions import format_questions, read_questions
from sparring.envs.search.settings import SearchSettings
from sparring.launch.registry import read_config
from sparring.textfiles import read_text

ON_THE_HUB = {
    "id": hotpot()["_id"],
    "type": "bridge",
    "question": WHERE,
    "answer": "Tromsø",
    "supporting_facts": {"title": ["Ola Brandt", "Tin Harbour"], "sent_id": [0, 0]},
    "context": {"title": list(PARAGRAPHS), "sentences": list(PARAGRAPHS.values())},
}


def read(path, **settings):
    return list(read_questions(path, SearchSettings(**settings)).values())


def test_hotpotqa_reads_alike_as_published_gzipped_and_from_the_hub(tmp_path, monkeypatch):
    (official := tmp_path / "dev.json.gz").write_bytes(
        gzip.compress(json.dumps([hotpot()]).encode())
    )
    [question] = read(official)
    assert question.task.evidence == ["Tin Harbour", "Ola Brandt"]  # in the order of the hops
    assert question.task.answer_evidence == ["Ola Brandt"]
    assert question.paragraphs[0].text == "".join(PARAGRAPHS["Tin Harbour"])
    assert read(write(tmp_path / "hub.jsonl", [ON_THE_HUB])) == [question]

    parquet.write_table(pyarrow.Table.from_pylist([ON_THE_HUB]), tmp_path / "dev.parquet")
    files = {("a/b", "c/dev.parquet", "dataset"): tmp_path / "dev.parquet"}
    download = lambda name, file, repo_type: files[name, file, repo_type]  # noqa: E731
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    config = read_config(
        {"env": {"kind": "search", "tasks": "hf://datasets/a/b/c/dev.parquet"}}, {}
    )
    assert read(config.env.tasks) == [question]
    with pytest.raises(InputError, match=r"cannot get other\.parquet of the data set a/b"):
        read(Path("hf://datasets/a/b/other.parquet"))


def test_in_a_comparison_the_bridges_are_those_that_lead_to_others(tmp_path):
    asked = "Whose director was born further north, Tin Harbour or Glass Road?"
    record = hotpot(asked, "Tin Harbour", list(PARAGRAPHS)[:4], type="bridge_comparison")
    [question] = read(write(tmp_path / "q.jsonl", [record]))
    assert question.task.answer_evidence == ["Ola Brandt", "Ivo Lund"]


def test_the_things_compared_come_in_the_order_of_the_question(tmp_path):
    asked = "Who was born first, Ivo Lund or Ola Brandt?"
    record = hotpot(asked, "Ivo Lund", ["Ola Brandt", "Ivo Lund"], type="comparison")
    [question] = read(write(tmp_path / "q.jsonl", [record]))
    assert question.task.evidence == ["Ivo Lund", "Ola Brandt"]


def test_musique_tells_apart_paragraphs_of_one_article(tmp_path):
    texts = [("Ola", "Ola kept bees."), ("Ola", "Ola was born in Oslo."), ("Tin", "Ola made Tin.")]
    record = {
        "question": WHERE,
        "answer": "Oslo",
        "answer_aliases": ["Christiania"],
        "paragraphs": [
            {"idx": n, "title": a, "paragraph_text": b} for n, (a, b) in enumerate(texts)
        ],
        "question_decomposition": [{"paragraph_support_idx": 2}, {"paragraph_support_idx": 1}],
    }
    path = write(tmp_path / "q.jsonl", [record, record | {"answerable": False}])
    [question] = read(path)
    _, born, made = (paragraph.id for paragraph in question.paragraphs)
    assert (question.task.evidence, question.task.answer_evidence) == ([made, born], [born])
    assert question.task.turns[0].answer == ["Oslo", "Christiania"]
    assert read(path, paragraphs=False)[0].task.evidence == ["Tin", "Ola"]


def test_antileakbench_has_its_articles_in_one_text(tmp_path):
    tin, ola, oslo = ({"label": name, "aliases": []} for name in ("Tin", "Ola", "Oslo"))
    record = {
        "question": WHERE,
        "answers": ["Oslo"],
        "context": "Passage 1: Ola.\n\nIn Oslo.\n\nPassage 2: Eels.\n\nPassage 3: Ola made Tin.",
        "multi-hop": [{"subject": tin, "object": ola}, {"subject": ola, "object": oslo}],
    }
    single = {"question": "Who?", "answers": ["Ola"], "context": "Ola made Tin.", "subject": tin}
    question, simple = read(write(tmp_path / "q.jsonl", [record, single]))
    born, _, made = (paragraph.id for paragraph in question.paragraphs)
    assert (question.task.evidence, question.task.answer_evidence) == ([made, born], [born])
    assert simple.task.evidence == [made]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("nq.jsonl", '{"question": "Who?", "answer": ["Ola", "O"]}'),
        ("popqa.tsv", 'id\tquestion\tpossible_answers\n7\tWho?\t"[""Ola"", ""O""]"'),
        (
            "trivia.json",
            '{"Data": [{"Question": "Who?", "Answer": {"Value": "Ola", "Aliases": ["O"]}}]}',
        ),
        (
            "trivia.jsonl",
            '{"question": "Who?", "answer": {"value": "Ola", "aliases": ["Ola", "O"]}}',
        ),
        (
            "own.csv",
            '\ufeffOur quiz\r\n\r\nQuestion;Answer;Notes\r\nWho?;"[""Ola"", ""O""]";hard\r\n',
        ),
    ],
)
def test_sets_without_paragraphs(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    [question] = read(tmp_path / name)
    [turn] = question.task.turns
    assert (turn.user, turn.answer, question.paragraphs) == ("Who?", ["Ola", "O"], [])


def test_a_table_lists_evidence_with_semicolons(tmp_path):
    (tmp_path / "q.csv").write_text("question,answer,evidence\nWho?,1,a.md; b c.md\nWhy?,2,\n")
    assert [one.task.evidence for one in read(tmp_path / "q.csv")] == [["a.md", "b c.md"], None]


def test_a_header_may_be_written_in_words(tmp_path):
    (tmp_path / "q.csv").write_text("Question,Answer,Evidence,Answer Evidence\nWho?,1,a; b,b\n")
    assert read(tmp_path / "q.csv")[0].task.answer_evidence == ["b"]


def test_a_sample_and_its_copy_read_the_same(tmp_path):
    sample = read(write(tmp_path / "q.jsonl", QUESTIONS), questions=2)
    (tmp_path / "copy.jsonl").write_text(format_questions(sample))
    assert len(sample) == 2
    assert read(tmp_path / "copy.jsonl", questions=2) == sample


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no"),
        ("ask,reply\nWho?,Ola", "no 'question' column"),
        ("question,answer\nWho?,", "line 2: there is no 'answer'"),
        ('{"answer": "Ola"}', "line 1: there is no 'question'"),
        (json.dumps(hotpot(context=3)), "line 1: its paragraphs"),
        ('{"question": "Who?", "answer": "O", "answer_evidence": "a"}', "Add it to 'evidence'"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    (tmp_path / "q.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "q.txt")


def test_gzip_is_held_to_the_size_limit_and_must_be_whole(tmp_path):
    (path := tmp_path / "q.gz").write_bytes(packed := gzip.compress(b" " * 2**21))
    with pytest.raises(InputError, match="larger than 1 MB"):
        read_text(path, 1)
    path.write_bytes(packed[:-20])
    with pytest.raises(InputError, match="damaged"):
        read_text(path)


@pytest.mark.parametrize(
    ("file", "count", "has_evidence"),
    [
        ("hotpotqa/dev.json.gz", 238, True),
        ("2wikimultihopqa/train.json.gz", 500, True),
        ("musique/dev.jsonl.gz", 232, True),
        ("bamboogle/bamboogle.json", 125, False),
        ("bamtwoogle/bamtwoogle.csv", 100, False),
        ("nq/NQ-open.dev.sample.jsonl", 500, False),
        ("triviaqa/sample.jsonl", 200, False),
        ("popqa/test.sample.jsonl", 500, False),
    ],
)
def test_the_published_files(file, count, has_evidence):
    questions = read(published(file))
    assert len(questions) == count
    for one in questions:
        assert bool(one.task.answer_evidence) == has_evidence
        assert set(one.task.evidence or []) <= {paragraph.id for paragraph in one.paragraphs}


def test_an_ordinary_task_keeps_its_keys(tmp_path):
    records = [
        {"prompt": "Who?", "system": "In French.", "rubric": "Polite", "reply_has": "Ola"},
        {"question": "Who?", "answer": "Ola", "system": "a data set's own key"},
    ]
    own, published = (one.task for one in read(write(tmp_path / "q.jsonl", records)))
    assert (own.system, own.turns[0].rubric, own.turns[0].reply_has) == (
        "In French.",
        ["Polite"],
        ["Ola"],
    )
    assert published.system is None
