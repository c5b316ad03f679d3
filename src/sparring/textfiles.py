"""Reads text files as people really save them."""

import gzip
import json
import zlib
from pathlib import Path

from sparring.errors import InputError

MAX_FILE_MB = 256
_GZIP = b"\x1f\x8b"


def read_text(path: Path, most_mb: int = MAX_FILE_MB) -> str:
    """A file's text with plain newlines. It may be gzipped, and UTF-8 or have a byte-order mark."""
    data = _read_bytes(path, most_mb)
    encoding = json.detect_encoding(data)
    if encoding.endswith(("-le", "-be")):  # only a guess, since there is no byte-order mark
        encoding = "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path, most_mb: int) -> bytes:
    too_large = InputError(f"{path} is larger than {most_mb} MB. Use a part of it.")
    try:
        if path.stat().st_size > most_mb * 2**20:
            raise too_large
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if not data.startswith(_GZIP):
        return data
    unpacked = bytearray()
    try:
        with gzip.open(path) as packed:
            while block := packed.read(2**22):
                unpacked += block
                if len(unpacked) > most_mb * 2**20:
                    raise too_large
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{path} is a damaged gzip file. Get it again.") from None
    return bytes(unpacked)
