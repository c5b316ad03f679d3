"""Whether a reply says what an answer says, however it is spelt."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

_TAGGED = regex.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", regex.DOTALL)
# These scripts put no space between words, or before a particle, so each character is a token.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_]--{_UNSPACED}]"
_MINUS = r"[-\u2212\u2013]"
_TOKEN = regex.compile(
    rf"""
    (?P<bound>[<>\u2264\u2265]=?\ ?)?
    (?:(?<!{_LETTER}|[%\p{{Sc}}])(?P<minus>{_MINUS}))?
    (?:(?P<unit>\p{{Sc}})\ ?(?P<minus>{_MINUS})?)?
    (?P<number>(?:(?<!{_LETTER}|\.)\.)?\d++(?:[.,:/]\d++)*+)
    (?P<suffix>{_LETTER}*+)
    (?:\ ?(?P<unit>[%\p{{Sc}}])(?!\d))?
    | {_UNSPACED}\p{{M}}*
    | \p{{Lu}}{{1,2}}-(?![\w-])     # a grade or a blood type
    | {_LETTER}++[+\#]*             # "C++" is not "C"
    """,
    regex.VERBOSE | regex.VERSION1,
)
_DECIMAL = regex.compile(r"(0|[1-9]\d*|[1-9]\d?(?:,\d\d)*,\d{3}|[1-9]\d{0,2}(?:,\d{3})+)?(\.\d+)?")
_FULL_WIDTH = regex.compile(r"[\uff01-\uffee]+")


class _Token(NamedTuple):
    text: str
    unit: str = ""  # a currency or per cent, which either side may leave out
    is_article: bool = False

    def fits(self, other: "_Token") -> bool:
        return self.text == other.text and len({self.unit, other.unit} - {""}) < 2


def answer_matches(reply: str, accepted: Iterable[str]) -> bool:
    """Whether the reply, or its last `<answer>` tag, is an accepted answer and no more."""
    given = stated_answer(reply)
    return any(
        said and _same(said, wanted)
        for answer in accepted
        for said, wanted in zip(_readings(given), _readings(answer), strict=True)
    )


def stated_answer(reply: str) -> str:
    """What the reply's last `<answer>` tag holds, or else all of it."""
    return str([reply, *_TAGGED.findall(reply)][-1])


def reply_has(reply: str, phrase: str) -> bool:
    """Whether the phrase's words stand together in the reply."""
    # A phrase is no sentence, so its capital means something: "A major" is not in "B major".
    readings = zip(_readings(reply), _readings(phrase, is_sentence=False), strict=True)
    return any(
        wanted and _same(said[start : start + len(wanted)], wanted)
        for said, wanted in readings
        for start in range(len(said))
    )


def _same(these: Sequence[_Token], others: Sequence[_Token]) -> bool:
    return len(these) == len(others) and all(map(_Token.fits, these, others))


def _readings(text: str, *, is_sentence: bool = True) -> list[list[_Token]]:
    """Tokenise the text twice: with its articles, and without."""
    narrow = _FULL_WIDTH.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
    text = unicodedata.normalize("NFC", narrow).strip()
    tokens = [_token(found, is_sentence) for found in _TOKEN.finditer(text)]
    tokens = tokens or list(map(_Token, text.split()))
    return [tokens, [token for token in tokens if not token.is_article]]


def _token(found: regex.Match[str], is_sentence: bool) -> _Token:
    if found["number"]:
        marks = (found["bound"] or "").strip() + ("-" if found["minus"] else "")
        text = marks + _plain_number(found["number"]) + found["suffix"].casefold()
        return _Token(text, found["unit"] or "")
    word, after = found[0], found.string[found.end() : found.end() + 2]
    opens = word == "A" and is_sentence and not found.start() and after[1:].islower()
    is_article = word == "a" or opens or word.casefold() in ("an", "the")
    return _Token(word.casefold(), is_article=is_article and after[:1] == " ")


def _plain_number(text: str) -> str:
    """1,000.0 is 1000. An id such as 007, a time or a version stays as it is."""
    text = "".join(str(unicodedata.decimal(character, character)) for character in text)
    if not (parts := _DECIMAL.fullmatch(text)):
        return text
    return (parts[1] or "0").replace(",", "") + (parts[2] or "").rstrip("0").rstrip(".")
