"""A file of conversations that a server appends to."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sparring.errors import InputError
from sparring.openai_api.reply import Json
from sparring.runs.files import stamped
from sparring.runs.redaction import redact


@contextmanager
def log_file(path: Path | None, redacted: Sequence[str]) -> Iterator[Callable[[Json], None]]:
    if path is None:
        yield lambda _: None
        return
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror}). Choose another file.") from None
    with os.fdopen(descriptor, "ab", buffering=0) as file:

        def log(record: Json) -> None:
            try:
                file.write(json.dumps(stamped(redact(record, redacted))).encode() + b"\n")
            except OSError as error:  # a full disk should not cost the caller its reply
                logging.getLogger("sparring").error("Cannot write %s: %s", path, error.strerror)

        yield log
