"""Media files that a scan does not take as items, so that it can say why and not just omit them."""

from sampletables.errors import UnsupportedError, raise_if_outage
from sampletables.foreign import refuse_foreign
from sampletables.formats import format_names
from sampletables.source import HEAD_BYTES
from sampletables.stores.listing import first_bytes

# These are only ever set aside. As items, they would change the keys of converted files beside them.
UNREAD_SUFFIXES = frozenset(
    {".ts", ".mts", ".m2ts", ".m4s", ".flv", ".mpg", ".mpeg", ".vob", ".wmv", ".asf", ".mxf", ".dv"}
    | {".sph", ".nist", ".au", ".snd", ".caf", ".aifc", ".wma", ".oga", ".mka", ".mp2", ".ac3", ".amr"}
    | {".ape", ".wv", ".spx"}
)


def why_unread(name: str, head: bytes) -> str:
    """Names the format and its remedy, where the first bytes show it."""
    try:
        refuse_foreign(name, head)
    except UnsupportedError as error:
        return str(error).removeprefix(f"{name}: ")
    return f"is not named as an {format_names()} file; convert it with ffmpeg, or rename it if it is one"


def why_file_is_unread(location: str) -> str:
    try:
        return why_unread(location, first_bytes(location, HEAD_BYTES))
    except OSError as error:
        raise_if_outage(error)
        return error.strerror or str(error)
