"""Write, cut, join and mend WAV files. `sampletables.open` reads them."""

from sampletables.wav.edits import concat, repair, trim
from sampletables.wav.recorder import Writer
from sampletables.wav.writer import write

__all__ = ["Writer", "concat", "repair", "trim", "write"]
