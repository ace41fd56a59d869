"""`sampletables index` on 100,000 and 1,000,000 small items, in tar shards and as files."""

import io
import os
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable
from pathlib import Path

from tests.support.shards import write_shard

COUNTS = (100_000, 1_000_000)
GROUP_ITEMS = 10_000


def tiny_wav(samples: int) -> bytes:
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(2 * samples))
    return data.getvalue()


def make_shards(folder: Path, count: int) -> None:
    """One shard and links to it, which spares the disk and is no less work to index."""
    members: dict[str, bytes | str] = {}
    for item in range(GROUP_ITEMS):
        members |= {f"{item:06}.wav": tiny_wav(80 + item % 100), f"{item:06}.cls": str(item % 10)}
    first = write_shard(folder / "shard-000.tar", members)
    for number in range(1, count // GROUP_ITEMS):
        os.link(first, folder / f"shard-{number:03}.tar")


def make_files(folder: Path, count: int) -> None:
    for number in range(count // GROUP_ITEMS):
        (group := folder / f"class-{number:03}").mkdir()
        (group / "000000.wav").write_bytes(tiny_wav(80 + number))
        for item in range(1, GROUP_ITEMS):
            os.link(f"{group}/000000.wav", f"{group}/{item:06}.wav")


def measure(make: Callable[[Path, int], None], count: int) -> tuple[float, float, float]:
    """(CPU seconds, seconds, peak resident MB) of the command, in one process."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name) / "corpus").mkdir()
        make(folder, count)
        command = [
            sys.executable,
            "-m",
            "sampletables",
            "index",
            folder,
            "-o",
            f"{name}/index",
            "--workers=1",
        ]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            _, status, usage = os.wait4(process.pid, 0)
            if status or f" {count:,} items" not in process.communicate()[0]:
                raise SystemExit(f"indexing {count:,} items failed")
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / 1024


def run() -> None:
    print("one process; target: ten times the items take about ten times as long, in bounded memory")
    for layout, make in (("tar shards", make_shards), ("files", make_files)):
        results = []
        for count in COUNTS:
            results.append(measure(make, count))
            cpu, wall, peak = results[-1]
            print(
                f"  {layout:10} {count:9,} items {cpu:6.1f} s of CPU {wall:6.1f} s {peak:5.0f} MB", flush=True
            )
        print(f"  {layout:10} CPU time grows {results[1][0] / results[0][0]:.1f}x")
