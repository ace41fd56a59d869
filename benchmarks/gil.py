"""The share of video decoding time that holds the GIL, sampled from outside by py-spy."""

import os
import re
import subprocess
import sys
import sysconfig
from itertools import cycle
from pathlib import Path

from benchmarks import clips
from benchmarks.harness import corpus_files

PY_SPY = Path(sysconfig.get_path("scripts")) / "py-spy"
SECONDS, LOOKS_PER_SECOND = 5, 1000


def decode_forever(path: Path) -> None:
    for indices in cycle(clips.requests(path, clips.strided)):
        clips.ours(path, indices)


def share_holding(path: Path) -> float:
    """py-spy looks at a fixed rate. A look that fails found the stack changing, so it counts as held."""
    command = [sys.executable, "-m", "benchmarks.gil", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
        try:
            worker.stdout.readline()
            options = f"--gil --nonblocking -f raw -o {os.devnull} -d {SECONDS} -r {LOOKS_PER_SECOND}".split()
            said = subprocess.check_output([PY_SPY, "record", *options, "-p", str(worker.pid)], text=True)
        finally:
            worker.kill()
    held, failed = map(int, re.search(r"Samples: (\d+) Errors: (\d+)", said).groups())
    return (held + failed) / (SECONDS * LOOKS_PER_SECOND)


def run() -> None:
    if not PY_SPY.exists():
        print("  py-spy is not installed here, so this is left out")
        return
    print("  16 frames at stride 4, from a path to pixels (target: under 5%)")
    for path in corpus_files("clips/*.mp4"):
        print(f"  {path.stem:24} {share_holding(path):.1%} holds the GIL", flush=True)


if __name__ == "__main__":
    clips.ours(Path(sys.argv[1]), [0])
    print("ready", flush=True)
    decode_forever(Path(sys.argv[1]))
