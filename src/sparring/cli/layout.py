"""Tables, intervals and durations as text for a terminal."""


def table(header: list[str], rows: list[list[str]]) -> list[str]:
    """A table's lines, with the first column flush left and the others flush right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return [
        "  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])])
        for first, *others in [header, *rows]
    ]


def span(interval: list[float], sign: str = "") -> str:
    return " to ".join(f"{end:{sign}.2f}" for end in interval)


def duration(seconds: float) -> str:
    return "{} min {} s".format(*divmod(round(seconds), 60))
