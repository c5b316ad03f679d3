"""Documents, from a file of records or a folder of text and Markdown files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sparring.data.records import Layout
from sparring.envs.search.sources import MAX_DATA_MB, read_data
from sparring.errors import InputError
from sparring.textfiles import read_text

_ENDINGS = (".txt", ".md", ".markdown")
_PASSAGE_WORDS = 200
_FRONT_MATTER = r"---\n(?:(?!---).*\n)*+---\n"
_HEADING = re.compile(rf"\A\s*(?:{_FRONT_MATTER}\s*)?#{{1,6}} +(.*)")
_LAYOUT = Layout(("text", "contents"), (), "id,title,text", MAX_DATA_MB)
_COLUMNS = {"id", "_id", "title", "text", "contents"}


class Document(NamedTuple):
    """A passage. All passages of a file share its id."""

    id: str
    title: str
    text: str


def files_in(source: Path) -> list[Path]:
    """The files of a corpus. Hidden ones are left out."""
    if not source.is_dir():
        return [source]
    files = [
        path
        for path in sorted(source.rglob("*"))
        if path.suffix.lower() in _ENDINGS and path.is_file()
        if not any(part.startswith(".") for part in path.relative_to(source).parts)
    ]
    if not files:
        raise InputError(f"{source} has no {', '.join(_ENDINGS)} files. Check 'env.search.corpus'.")
    return files


def read_corpus(source: Path) -> Iterator[Document]:
    """A corpus's passages. A text file's id is its path within the folder."""
    if source.is_dir() or source.suffix.lower() in _ENDINGS:
        for path in files_in(source):
            name = path.relative_to(source).as_posix() if source.is_dir() else path.name
            text = read_text(path)
            heading = _HEADING.match(text)
            title = heading[1].strip(" #") if heading else re.sub(r"[-_]+", " ", path.stem)
            yield from passages(Document(name, title, text[heading.end() :] if heading else text))
        return
    if not (records := read_data(source, _COLUMNS, _LAYOUT)):
        raise InputError(f"{source} has no documents. Write one on each line.")
    for at, record in records:
        yield from passages(document_in(record, f"{source}, {at}"))


def document_in(record: dict[str, Any], place: str) -> Document:
    """Read `title` and `text`, or Search-R1's `contents`, whose first line is the title."""
    title, text = record.get("title") or "", record.get("text", record.get("contents"))
    if not isinstance(text, str) or not isinstance(title, str):
        raise InputError(f"{place}: not a document. Give it a 'text', and an 'id' or a 'title'.")
    if "text" not in record and not title and "\n" in text:
        title, _, text = text.partition("\n")
        title = title.removeprefix('"').removesuffix('"')
    name = next((record[key] for key in ("id", "_id") if record.get(key) is not None), None)
    return Document(title or place if name is None else str(name), title, text)


def passages(document: Document) -> Iterator[Document]:
    """Cut a long document into passages, between paragraphs where possible."""
    if len(document.text.split()) <= 2 * _PASSAGE_WORDS:
        yield document
        return
    lines: list[str] = []
    length = 0
    for paragraph in re.split(r"\n\s*\n", document.text):
        words = paragraph.split()
        for start in range(0, len(words), _PASSAGE_WORDS):
            part = words[start : start + _PASSAGE_WORDS]
            if length + len(part) > _PASSAGE_WORDS:
                yield document._replace(text="\n".join(lines))
                lines, length = [], 0
            lines.append(" ".join(part))
            length += len(part)
    yield document._replace(text="\n".join(lines))
