"""Times NVDEC against the CPU while both work, and says how many clips NVDEC should be given at once.

Which is faster depends on the GPU, the cores, the video, the number of workers, and on whether training keeps
the default stream busy. So `decoder="auto"` measures it in the running program.
"""

# NVDEC slows down as more workers share it. Were it given clips until it only just won, none would gain.
_MARGIN = 2
# Once NVDEC loses even alone, it is tried again when the CPU has worked this many times the time lost.
_PATIENCE = 500


class NvdecPolicy:
    """For one codec and picture size. Times are a worker's, from asking for frames to having sent them."""

    def __init__(self) -> None:
        #: The decoders that are lent now.
        self.lent = 0
        self._allowed = 1.0
        self._cpu_seconds = self._cpu_packets = 0.0
        self._pause_seconds = 0.0

    def objection(self) -> str | None:
        """Why the next clip should go to the CPU."""
        if self._pause_seconds > 0:
            return "NVDEC was measured not to beat the CPU here"
        return (
            "NVDEC has as many clips as it decodes faster than the CPU"
            if self.is_full(self.lent + 1)
            else None
        )

    def is_full(self, lent: int) -> bool:
        return self._pause_seconds > 0 or lent > self._allowed

    def cpu_took(self, seconds: float, packets: int) -> None:
        self._cpu_seconds = 0.95 * self._cpu_seconds + seconds
        self._cpu_packets = 0.95 * self._cpu_packets + packets
        self._pause_seconds -= seconds

    def nvdec_took(self, seconds: float, packets: int) -> None:
        """Its share grows by steps and shrinks by a factor, which settles where it just keeps its margin."""
        if not self._cpu_packets:
            return
        cpu_seconds = packets * self._cpu_seconds / self._cpu_packets
        if _MARGIN * seconds < cpu_seconds:
            self._allowed = max(self._allowed, min(self._allowed + 0.25, self.lent + 2))
        elif self._allowed > 1:
            self._allowed = max(0.9 * self._allowed, 1.0)
        elif seconds > cpu_seconds:
            self._pause_seconds = _PATIENCE * (seconds - cpu_seconds)
