"""Exact match and F1, as HotpotQA defines them, at their best over the accepted answers."""

import re
import string
from collections import Counter
from collections.abc import Iterable

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
YES_NO = (["yes"], ["no"])
_ALL_OR_NOTHING = (*YES_NO, ["noanswer"])


def answer_words(text: str) -> list[str]:
    """Split into lower-case words, without ASCII punctuation and articles."""
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def exact_match(given: str, accepted: Iterable[str]) -> bool:
    """Whether the normalised words match. "The The", which has none, is compared as it is."""
    if words := answer_words(given):
        return words in map(answer_words, accepted)
    return bool(given.strip()) and given.lower().split() in (a.lower().split() for a in accepted)


def f1(given: str, accepted: Iterable[str]) -> float:
    """The harmonic mean of the words' precision and recall. Yes and no earn no partial credit."""
    words, best = answer_words(given), 0.0
    for wanted in map(answer_words, accepted):
        if words != wanted and (words in _ALL_OR_NOTHING or wanted in _ALL_OR_NOTHING):
            continue
        if shared := (Counter(words) & Counter(wanted)).total():
            best = max(best, 2 * shared / (len(words) + len(wanted)))
    return best
