"""`Audio`: which samples of an item are wanted, and at what rate."""

from dataclasses import dataclass

from sampletables.pipeline.settings import require_choice, require_int, require_positive
from sampletables.pipeline.streams.bound import POSITIONS, Missing, Position
from sampletables.pipeline.streams.chain import Transforms, as_tuple


@dataclass(frozen=True, kw_only=True)
class Audio:
    """Sound as float32 (B, channels, samples): the whole item at its own rate, or a window of `seconds`.

    Beside a `Video` stream it starts at the instant of the clip's first frame, and without `seconds` lasts
    as long as the clip; `follow_video=False` makes it independent. Streams with the same `view` make the
    same random choices.
    """

    seconds: float | None = None
    sample_rate: int | None = None
    num_channels: int | None = None
    position: Position = "random"
    follow_video: bool = True
    transforms: Transforms = ()
    missing: Missing = "error"
    source: str | None = None
    view: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "transforms", as_tuple(self.transforms))
        if self.seconds is not None:
            require_positive("Audio seconds", self.seconds)
        for name in ("sample_rate", "num_channels"):
            if getattr(self, name) is not None:
                require_int(f"Audio {name}", getattr(self, name))
        require_int("Audio view", self.view, 0)
        require_choice("Audio position", self.position, POSITIONS)
        require_choice("Audio missing", self.missing, ("error", "empty"))
