"""Tokenises text for search, and picks snippets."""

import re
import unicodedata

# Chinese and Japanese have no spaces, so each of their characters is a term.
_TERM = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_ACCENTS = re.compile(r"[\u0300-\u036f]")
# Not after an initial or a title, as in "B. Reeves Eason" or "St. Louis".
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)\s+(?=[^\sa-z])|\n+")
_LONGEST_WORD = 12  # on average; text without spaces is cut by this
_ASKING = re.compile(
    r"an?|and|are|a[st]|b[ey]|did|do|does|for|from|has|have|how|i[nst]|o[fnr]|that|the|to|was|were"
    r"|with|wh(at|en|ere|ich|om?|ose|y)"
)


def terms(text: str) -> list[str]:
    """The words, without letter case and accents."""
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return _TERM.findall(text.casefold())


def keywords(text: str) -> list[str]:
    """The terms without stop words, unless there are no others."""
    found = terms(text)
    return [term for term in found if not _ASKING.fullmatch(term)] or found


def mentions(text: str, phrase: str) -> bool:
    """Whether the phrase's words stand together in the text."""
    return place_in(text, phrase) >= 0


def place_in(text: str, phrase: str) -> int:
    """The offset of the phrase's first mention in the normalised text, or -1."""
    wanted = terms(phrase)
    return f" {' '.join(terms(text))} ".find(f" {' '.join(wanted)} ") if wanted else -1


def snippet(title: str, text: str, query: str, most_words: int) -> str:
    """Pick the sentences with the most query words, up to `most_words`, in their order."""
    sentences = [words for part in _SENTENCE_END.split(text) if (words := part.split())]
    # The title's words are about the whole text, and say nothing of where to look in it.
    sought = set(keywords(query)) - set(terms(title))
    overlap = [len(sought.intersection(terms(" ".join(words)))) for words in sentences]
    chosen, room = {}, most_words
    for place in sorted(range(len(sentences)), key=lambda place: -overlap[place]):
        if room <= 0:
            break
        chosen[place] = sentences[place][:room]
        room -= len(sentences[place])
    shown = " ".join(word for place in sorted(chosen) for word in chosen[place])
    return shown[: most_words * _LONGEST_WORD]
