"""The records of a data set's file, which may be Parquet, and may be on the Hugging Face hub."""

from collections.abc import Set
from importlib.util import find_spec
from pathlib import Path

from sparring.data.records import Layout, Record, read_records
from sparring.errors import InputError, describe, missing_extra
from sparring.settings import HUB

MAX_DATA_MB = 2048


def local(path: Path) -> Path:
    """The local path of a file, downloaded from the hub if need be."""
    if not path.as_posix().startswith(HUB):
        return path
    if len(path.parts) < 5 or path.parts[1] != "datasets":
        raise InputError(f"{path}: name a hub file as hf://datasets/OWNER/NAME/FILE.")
    from huggingface_hub import hf_hub_download

    repository, file = "/".join(path.parts[2:4]), "/".join(path.parts[4:])
    try:
        return Path(hf_hub_download(repository, file, repo_type="dataset"))
    except Exception as error:  # the hub's client has many
        raise InputError(
            f"cannot get {file} of the data set {repository} ({describe(error):.120}). "
            "Check the name, or download the set and give the file's path."
        ) from None


def stamp(path: Path) -> tuple[str, int, int]:
    """A file's path, size and modification time, as a cache key."""
    try:
        facts = local(path).stat()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    return str(path), facts.st_size, facts.st_mtime_ns


def read_data(path: Path, columns: Set[str], layout: Layout) -> list[Record]:
    """Every record. Of a table, only the `columns` are read."""
    file = local(path)
    if file.suffix.lower() != ".parquet":
        return read_records(file, columns, layout)
    if find_spec("pyarrow") is None:
        raise missing_extra("A Parquet file", "parquet")
    from pyarrow import ArrowException, parquet

    try:
        table = parquet.ParquetFile(file)
        facts = table.metadata
        size = sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
        if size > layout.most_mb * 2**20:
            raise InputError(f"{path} is larger than {layout.most_mb} MB. Use a part of it.")
        wanted = [name for name in table.schema_arrow.names if name.lower() in columns]
        rows = table.read(wanted).to_pylist()
    except (ArrowException, OSError) as error:
        raise InputError(f"cannot read {path} ({describe(error):.120}). Get it again.") from None
    return [
        (f"row {number}", {key.lower(): value for key, value in row.items()})
        for number, row in enumerate(rows, 1)
    ]
