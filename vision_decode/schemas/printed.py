"""From an answer as it is printed, such as `RM 1,250.00` or `22 Dec 17`, to the value that JSON wants."""

import contextlib
import re
from collections.abc import Iterator
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, Literal

from dateutil import parser

Form = Literal["text", "integer", "number", "date", "time", "date-time", "uri", "email"]

_MONTH = (
    r"(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)[A-Za-z]{0,6}"
)
_DAY, _YEAR = r"[0-3]?[0-9](st|nd|rd|th)?", r"([12][0-9]{3}|[0-9]{2})"
_DATE = (
    rf"([12][0-9]{{3}}[-/.][01]?[0-9][-/.][0-3]?[0-9]|[0-3]?[0-9][-/.][0-3]?[0-9][-/.]{_YEAR}"
    rf"|{_DAY}[-/ ]?{_MONTH}[-/.,]? ?{_YEAR}|{_MONTH}\.? {_DAY},? {_YEAR})"
)
_TIME = r"([0-2]?[0-9]:[0-5][0-9](:[0-5][0-9])?( ?[AaPp]\.?[Mm])?|1?[0-9] ?[AaPp]\.?[Mm])"
_ZONE = r"(Z| ?UTC| ?[+-][01][0-9]:[0-5][0-9])?"
_FIGURE = r"[0-9]{1,15}([,.'][0-9]{1,9}){0,4}"

# What the model may write. Models often end with a full stop.
PATTERNS: dict[Form, str] = {
    "integer": rf"-?[$€£¥₹#]?{_FIGURE}\.?",
    "number": rf"-?([$€£¥₹]|[A-Z]{{2,3}})? ?{_FIGURE}( ?[%€°A-Za-z]{{1,4}})?\.?",
    "date": rf"{_DATE}\.?",
    "time": rf"{_TIME}\.?",
    "date-time": rf"{_DATE},? {_TIME}\.?",
}
EMAIL = re.compile(r"[\w.+-]+@[\w.-]*\w")
_NOTHING = re.compile(
    r"|null|none|nil|n/?a|no|nothing|nobody|no one|unknown|unanswerable|not (\w+ )?(visible|available|applicable|given"
    r"|specified|shown|mentioned|provided|present)|there (is|are) no\b.*",
    re.IGNORECASE | re.DOTALL,
)
SHORT_WORDS = 4  # an answer this short is no sentence, and loses its full stop


def says_nothing(answer: str) -> bool:
    return bool(_NOTHING.fullmatch(answer.strip().removesuffix(".")))


def values_in(answer: str, form: Form, node: dict[str, Any], *, month_first: bool = False) -> list[Any]:
    """What the answer may mean, the likeliest first. None has a part that the answer lacks."""
    answer = answer.strip()
    if form in ("integer", "number"):
        return list(_numbers(answer, form, node.get("multipleOf", 1)))
    if form in ("date", "time", "date-time"):
        return list(dict.fromkeys(_moments(answer, form, month_first)))
    bare = answer.removesuffix(".")
    if form == "email":
        return EMAIL.findall(bare)
    if form == "uri":
        links = re.findall(r"\b(\w+://)?([\w-]+(?:\.[\w-]+)+(?:[:/?#]\S*)?)", bare)
        return [(scheme or "https://") + rest for scheme, rest in links]
    texts = [bare] if len(answer.split()) <= SHORT_WORDS else [answer, bare]
    if "pattern" in node:
        texts += [change(text) for text in (bare, bare.replace(" ", "")) for change in (str, str.upper, str.lower)]
    return [text for text in texts if text and "\ufffd" not in text]


def items_in(answer: str) -> list[str]:
    """Of a list in words, without repeats."""
    parts = re.split(r"\n|[,;] (?:and )?| and (?=[^,]*$)", answer.strip().removesuffix("."))
    items = (re.sub(r"^(?:[-*•]|\d+[.)]|[Aa]n?|[Tt]he) ", "", part.strip()) for part in parts)
    return list({item.lower(): item for item in items if not says_nothing(item)}.values())


def _numbers(answer: str, form: Form, step: float) -> Iterator[int | float]:
    if not (figure := re.search(_FIGURE, answer)):
        return
    *groups, last = re.split(r"[,.']", figure[0])
    marks = re.findall(r"[,.']", figure[0])
    # 1,250 and 1.250.000 are whole; 1.250, 0,250 and 1.250,00 are not.
    grouping = len(set(marks)) == 1 and len(last) == 3 and groups[0] != "0"
    whole = not marks or (grouping and (marks != ["."] or form == "integer"))
    number = Decimal("".join(groups) + "." * (not whole) + last) * (-1 if answer.startswith("-") else 1)
    if step < 1:
        unit = Decimal(str(step))
        number = (number / unit).to_integral_value(ROUND_HALF_UP) * unit
    if number == int(number) and (whole or form == "integer"):
        yield int(number)
    elif form == "number":
        yield float(number)


def _moments(answer: str, form: Form, month_first: bool) -> Iterator[str]:
    date, time = re.search(rf"(?<!\d){_DATE}(?!\d)", answer), re.search(rf"(?<![\d:]){_TIME}(?P<zone>{_ZONE})", answer)
    if (form != "time" and not date) or (form != "date" and not time):
        return
    clock = ""
    if time and form != "date":
        try:
            clock = parser.parse(time[0].removesuffix(time["zone"]).replace(".", "")).time().isoformat()
        except ValueError:
            return
        # In `08:30-17:00` the second is no offset.
        clock += time["zone"].strip().replace("UTC", "Z") if form != "time" or "-" not in time["zone"] else ""
    if not date or form == "time":
        yield clock
        return
    year_first = re.match(r"\d{4}", date[0])
    for day_first in [False] if year_first else [not month_first, month_first]:
        with contextlib.suppress(ValueError):
            day = parser.parse(date[0], default=datetime.min, dayfirst=day_first).date().isoformat()
            yield f"{day}T{clock}" if clock else day
