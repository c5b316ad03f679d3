"""The ways in which people say a date, a time or a small number, in English."""

import calendar
from datetime import date, timedelta

NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
# Forms that read as adverbs, and so take no "on".
ADVERBS = ("today", "tomorrow", "after tomorrow", "this", "next", "this week", "next week")


def date_forms(day: date, today: date | None) -> dict[str, str]:
    """Each spelling by the name of its form. A week begins on Monday."""
    month, weekday, nth = (
        calendar.month_name[day.month],
        calendar.day_name[day.weekday()],
        _nth(day.day),
    )
    forms = {
        "iso": day.isoformat(),
        "month nth": f"{month} {nth}",
        "month n": f"{month} {day.day}",
        "nth of month": f"the {nth} of {month}",
        "nth month": f"{nth} {month}",
    }
    if today is None or day < today:
        return forms
    if (day.year, day.month) == (today.year, today.month):
        forms |= {"nth": f"the {nth}", "this month": f"the {nth} of this month"}
    near = {0: "today", 1: "tomorrow", 2: "after tomorrow"}.get((day - today).days)
    if near:
        forms[near] = near.replace("after", "the day after")
    weeks = (day - (today - timedelta(today.weekday()))).days // 7
    if weeks < 2 and day != today:
        word = ("this", "next")[weeks]
        forms |= {word: f"{word} {weekday}", f"{word} week": f"{weekday} {word} week"}
    return forms


def time_forms(minutes: int, part: str | None = None) -> dict[str, str]:
    """Each spelling of so many minutes after midnight. `part` is such as "evening"."""
    hour, minute = divmod(minutes, 60)
    part, half = part or part_of_day(hour), "am" if hour < 12 else "pm"
    twelve, ending = hour % 12 or 12, "at night" if part == "night" else f"in the {part}"
    clock = f"{twelve}:{minute:02d}" if minute else str(twelve)
    forms = {
        "24 hours": f"{hour:02d}:{minute:02d}",
        "am": f"{clock} {half}",
        "am joined": f"{clock}{half}",
        "am dotted": f"{clock} {half[0]}.m.",
        "am whole": f"{twelve}:{minute:02d} {half}",
        "part": f"{clock} {ending}",
        "part first": f"{part} {clock}",
    }
    spoken = {
        0: f"{twelve} o'clock",
        15: f"quarter past {twelve}",
        30: f"half past {twelve}",
        45: f"quarter to {twelve % 12 + 1}",
    }
    if minute in spoken and minutes % 720 != 705:  # a quarter to twelve is in another part
        forms["spoken"] = f"{spoken[minute]} {ending}"
    if not minute:
        word = NUMBER_WORDS[twelve]
        forms |= {"word am": f"{word} {half}", "word part": f"{word} {ending}"}
    return forms


def part_of_day(hour: int) -> str:
    """What the hour is usually called."""
    return (
        "morning"
        if hour < 12
        else "afternoon"
        if hour < 17
        else "evening"
        if hour < 22
        else "night"
    )


def _nth(number: int) -> str:
    ending = "th" if 11 <= number <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"
