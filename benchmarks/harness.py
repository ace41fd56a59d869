"""Timing that every benchmark shares: contenders take turns, so that a noisy machine slows them alike."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

CORPUS = Path(
    os.environ.get("SAMPLETABLES_CORPUS", Path(__file__).resolve().parents[2] / "shared" / "corpus")
)
Times = dict[str, list[float]]


def corpus_files(pattern: str) -> list[Path]:
    """Files of the public corpus, such as `clips/*.mp4`."""
    files = sorted(CORPUS.glob(pattern))
    if not files:
        raise SystemExit(f"nothing matches {CORPUS / pattern}; set SAMPLETABLES_CORPUS to its folder")
    return files


def race(contenders: Mapping[str, Callable[[int], object]], rounds: int) -> Times:
    """Seconds per round for each contender, which is given the round's number. Round 0 only warms up."""
    times: Times = {name: [] for name in contenders}
    for number in range(rounds + 1):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            started = time.perf_counter()
            contenders[name](number)
            if number:
                times[name].append(time.perf_counter() - started)
    return times


def ratio(times: Times, slower: str, faster: str = "ours") -> float:
    """The median over the rounds of one contender's time over another's."""
    return statistics.median(a / b for a, b in zip(times[slower], times[faster], strict=True))


def report(work: str, times: Times, per_round: int = 1, target: str = "") -> None:
    """One line: our median time for a unit of work, and each other contender's time over ours."""
    others = ", ".join(f"{name} {ratio(times, name):.2f}x" for name in times if name != "ours")
    milliseconds = 1000 * statistics.median(times["ours"]) / per_round
    print(
        f"  {work:52} {milliseconds:9.3f} ms  {others}" + (f"  (target {target})" if target else ""),
        flush=True,
    )
