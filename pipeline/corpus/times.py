"""A manifest's column of times, as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence

from sampletables.errors import MalformedError

_PER_SECOND = {"seconds": 1, "milliseconds": 1000}
_PLAIN_FORM = {"seconds": "with a decimal point", "milliseconds": "with no decimals"}
_CLOCK = re.compile(r"(?:([0-9]+):)?([0-9]+):([0-5]?[0-9](?:[.,][0-9]*)?)")
# 1,250 is 1250 in one country and 1.25 in the next.
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([ '.,])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]*)?")
_DECIMAL_MARK = re.compile(r"([.,])[0-9]*$")


def read_times(cells: Sequence[object], place: Callable[[int], str], unit: str) -> list[float | None]:
    """Seconds from numbers of `unit`, written as 1.5, 1,5 or 1,250.5, or from clock times as 00:01:02.5.

    `place` names a row.
    """
    texts = [unicodedata.normalize("NFKC", cell).strip() if isinstance(cell, str) else cell for cell in cells]
    plain = (text for text in texts if isinstance(text, str) and not _AMBIGUOUS.fullmatch(text))
    marks = {found[1] for found in map(_DECIMAL_MARK.search, plain) if found}
    times: list[float | None] = []
    for row, text in enumerate(texts):
        if text is None or text == "" or (isinstance(text, float) and math.isnan(text)):
            times.append(None)
            continue
        text = str(text)
        ambiguous = _AMBIGUOUS.fullmatch(text)
        # In text, a lone point is a decimal one among seconds; milliseconds seldom have decimals.
        doubts_point = unit == "milliseconds" and isinstance(cells[row], str)
        if ambiguous and len(marks or {".", "," if doubts_point else ambiguous[1]}) > 1:
            raise MalformedError(
                f"{place(row)}: {text!r} could be {text.replace(',', '.')} or {re.sub('[.,]', '', text)} "
                f"{unit}; write every time {_PLAIN_FORM[unit]} and no thousands mark"
            )
        if (grouped := _GROUPED.fullmatch(text)) and not (ambiguous and ambiguous[1] in (marks or ".")):
            text = text.replace(grouped[1], "")
        if not 0 <= (seconds := _seconds(text.replace(",", "."), unit)) < math.inf:
            raise MalformedError(
                f"{place(row)}: {cells[row]!r} is not a time; write {unit}, such as 1.5, or HH:MM:SS.mmm"
            )
        times.append(seconds)
    return times


def _seconds(text: str, unit: str) -> float:
    try:
        if clock := _CLOCK.fullmatch(text):
            return round(3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3]), 9)
        return float(text) / _PER_SECOND[unit]
    except (ValueError, OverflowError):
        return math.nan
