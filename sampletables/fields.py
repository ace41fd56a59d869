"""Building and parsing a header by its `construct` table. Each format keeps its tables in `header_fields.py`.

No table is ever `compile()`d, since the compiled form accepts input that is cut short.
"""

import io
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

Values = dict[str, Any]
_LONGEST_HEADER_BYTES = 512


def parse(table: Any, body: bytes) -> tuple[Values, bytes]:
    """The header's fields, and the bytes after them. Fields that a short body lacks are zero."""
    stream = io.BytesIO(body.ljust(_LONGEST_HEADER_BYTES, b"\0"))
    return dict(table.parse_stream(stream)), body[stream.tell() :]


def build(table: Any, values: Values) -> bytes:
    return _builder(table)(values)


@cache
def _builder(table: Any) -> Callable[[Values], bytes]:
    """A table of plain numbers is built in one step, since each fragment and each flush writes some.

    Field by field, construct would double the time that those take.
    """
    formats = [getattr(field.subcon, "fmtstr", "") for field in table.subcons]
    if not all(formats):
        return table.build  # type: ignore[no-any-return]
    byte_order, names = formats[0][0], [field.name for field in table.subcons]
    numbers = struct.Struct(byte_order + "".join(each[1:] for each in formats))
    return lambda values: numbers.pack(*[values[name] for name in names])
