"""`OfflineReport`: what became of the items of one run."""

from dataclasses import dataclass, field


@dataclass
class OfflineReport:
    """Plain data. `a + b` joins the reports of two runs over different items."""

    #: Items whose files this run wrote, and their frames.
    written: int = 0
    frames: int = 0
    #: Items that had all their files already.
    skipped: int = 0
    #: By key and output, the first frame with a NaN or an infinity.
    non_finite: dict[str, dict[str, int]] = field(default_factory=dict)
    #: By key, why an item could not be read.
    failed: dict[str, str] = field(default_factory=dict)

    def __add__(self, other: "OfflineReport") -> "OfflineReport":
        return OfflineReport(
            self.written + other.written,
            self.frames + other.frames,
            self.skipped + other.skipped,
            self.non_finite | other.non_finite,
            self.failed | other.failed,
        )

    def __str__(self) -> str:
        text = f"wrote {self.written} items ({self.frames} frames), skipped {self.skipped}"
        for what, keys in [("NaN or infinity in", [*self.non_finite]), ("could not read", [*self.failed])]:
            text += f"; {what} {len(keys)}, such as {keys[0]!r}" if keys else ""
        return text
