"""The spoken-digit example's test accuracy and time, alone and under torchrun."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import corpus_files

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "train_digits.py"
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
LAUNCHERS = {"alone": [], "torchrun, 2 processes": [*TORCHRUN, "--nproc-per-node=2"]}


def measure(name: str) -> None:
    command = [sys.executable, *LAUNCHERS[name], str(EXAMPLE), str(corpus_files("digits/*.wav")[0].parent)]
    started = time.perf_counter()
    output = subprocess.check_output(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, text=True)
    seconds, [accuracy] = time.perf_counter() - started, re.findall(r"test accuracy: (\S+)", output)
    print(f"  {name:24} test accuracy {accuracy} in {seconds:.0f} s  (target 0.97 in 240 s)", flush=True)


def run() -> None:
    for name in LAUNCHERS:
        measure(name)
