"""Write, cut, join and mend WAV files. `sampletables.open` reads them."""

from sampletables.wav.edits import concat, trim
from sampletables.wav.mending import repair
from sampletables.wav.storing import write
from sampletables.wav.writer import Writer

__all__ = ["Writer", "concat", "repair", "trim", "write"]
