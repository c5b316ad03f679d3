"""The paragraphs and the evidence in the records of published question sets."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sparring.envs.search.corpus import Document
from sparring.envs.search.words import mentions, place_in
from sparring.jsontext import parse_json

_PASSAGE = re.compile(r"(?:\A|\n\n)Passage \d+: ")


@dataclass(frozen=True)
class Support:
    """A record's paragraphs, and its evidence in the order of hops."""

    paragraphs: list[Document] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    answer_evidence: list[str] = field(default_factory=list)


def support_in(
    record: dict[str, Any], question: str, answers: Sequence[str], *, by_title: bool
) -> Support:
    """Read a record in any known layout. `by_title` names evidence for an outside corpus."""
    if "supporting_facts" in record:
        return _hotpot(record, question, answers)
    if "question_decomposition" in record:
        return _musique(record, by_title)
    if isinstance(record.get("context"), str):
        return _antileak(record, answers, by_title)
    return Support()


def bare_title(title: str) -> str:
    """A title without its qualifier, as a text would mention it."""
    return re.sub(r"\s*\(.*\)$", "", title) or title


def _hotpot(record: dict[str, Any], question: str, answers: Sequence[str]) -> Support:
    """HotpotQA and 2WikiMultiHopQA."""
    paragraphs = [
        Document(title, title, " ".join(" ".join(sentences).split()))
        for title, sentences in _pairs(record.get("context", []), ("sentences", "content"))
    ]
    texts = {one.id: one.text for one in paragraphs}
    titles = list(dict.fromkeys(t for t, _ in _pairs(record["supporting_facts"], ("sent_id",))))
    places = {title: place_in(question, bare_title(title)) for title in titles}
    unnamed = [title for title in titles if places[title] < 0]
    if "comparison" in str(record.get("type")).lower():  # no document holds the answer as such
        bridges = [
            title
            for title in titles
            if any(t != title and mentions(texts.get(title, ""), bare_title(t)) for t in unnamed)
        ]
        holders = [title for title in titles if title not in bridges]
    else:
        holders = [
            t for t in titles if any(mentions(f"{t} {texts.get(t, '')}", a) for a in answers)
        ]
    titles.sort(key=lambda title: (title in unnamed, title in holders, places[title]))
    return Support(paragraphs, titles, holders or titles[-1:])


def _pairs(value: Any, second: Sequence[str]) -> list[tuple[str, Any]]:
    """Read pairs from a list of them, the hub's two parallel lists, or either as JSON text."""
    value = parse_json(value) if isinstance(value, str) else value
    if isinstance(value, dict):
        others: Any = next((value[key] for key in second if key in value), [])
        value = zip(value["title"], others, strict=True)
    return [(str(title), other) for title, other in value]


def _musique(record: dict[str, Any], by_title: bool) -> Support:
    # An article may have several paragraphs here, of which only one is evidence.
    numbered = {
        one["idx"]: _named(one["title"], one["paragraph_text"]) for one in record["paragraphs"]
    }
    hops = [numbered[hop["paragraph_support_idx"]] for hop in record["question_decomposition"]]
    names = [one.title if by_title else one.id for one in hops]
    return Support(list(numbered.values()), list(dict.fromkeys(names)), names[-1:])


def _antileak(record: dict[str, Any], answers: Sequence[str], by_title: bool) -> Support:
    """Whole articles without titles. Those that name none of the fact's entities only distract."""
    articles = [_named("", text) for text in _PASSAGE.split(record["context"]) if text.strip()]
    entities = [
        name
        for hop in record.get("multi-hop", [record])
        for entity in (hop.get("subject"), hop.get("object"))
        if entity
        for name in (entity["label"], *entity.get("aliases", []))
    ]
    if by_title or not entities:
        return Support(articles)
    support = [one for one in articles if any(name in one.text for name in entities)]
    holders = [one.id for one in support if any(mentions(one.text, a) for a in answers)]
    return Support(articles, sorted((one.id for one in support), key=holders.__contains__), holders)


def _named(title: str, text: str) -> Document:
    return Document(f"{title}#{hashlib.sha256(text.encode()).hexdigest()[:8]}", title, text)
