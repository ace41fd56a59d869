"""What the framework tests share: their loader, a record of what a model was given, and launching."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from sampletables.pipeline import Audio, ByCount, Corpus, Label, Loader
from tests.support.corpora import write_wav
from tests.support.paths import ROOT

ITEMS, STEPS, WINDOW = 18, 5, 80


class StoppedError(Exception):
    """Ends a run as a crash would, with nothing more saved."""


def write_items(folder):
    """Item i counts up from 1000 i, so a window's first sample says where in which item it starts."""
    for item in range(ITEMS):
        write_wav(folder / "items" / "ab"[item >= 9] / f"{item:02}.wav", 900, first=1000 * item)
    return folder


def make_loader(folder, count=4, items=ITEMS, **options):
    streams = {"audio": Audio(seconds=WINDOW / 8000), "labels": Label()}
    return Loader(Corpus.scan(folder / "items")[:items], streams, ByCount(count), seed=3, **options)


def rows_of(batch):
    """[item, start of its window] for each row, from the samples themselves."""
    rows = [divmod(round(float(first) * 32768), 1000) for first in batch["audio"][:, 0, 0]]
    assert [item for item, _ in rows] == batch.ids.tolist()
    assert batch.lengths["audio"].tolist() == batch.masks["audio"].sum(1).tolist() == [WINDOW] * len(rows)
    return [list(row) for row in rows]


def planned(folder, epochs=3, **options):
    """The steps of a plain loop on one process, in which each epoch has each item once, in a new order."""
    loader = make_loader(folder, **options)
    steps = [[rows_of(batch) for batch in loader] for _ in range(epochs)]
    rows = [[row for step in epoch for row in step] for epoch in steps]
    for epoch in rows:
        assert sorted(item for item, _ in epoch) == list(range(len(loader.corpus)))
    assert len({str([item for item, _ in epoch]) for epoch in rows}) == epochs
    assert len({str(sorted(epoch)) for epoch in rows}) == epochs
    return [step for epoch in steps for step in epoch]


def save_record(folder, rank, record):
    (folder / f"record-{rank}.json").write_text(json.dumps(record))


def joined(records, name):
    """Each step's rows over all ranks."""
    return [sum(shares, []) for shares in zip(*(record[name] for record in records), strict=True)]  # noqa: RUF017


def launch(module, folder, processes, *, torchrun):
    """Run a module of this package as a program, and return each rank's record."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable]
    if torchrun and processes > 1:
        command += ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", f"--master-port={port}"]
        command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
    command += ["-m", f"{__package__}.{module}", str(write_items(folder)), str(processes)]
    environment = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "MASTER_PORT": str(port)}
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, text=True, capture_output=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return [json.loads((folder / f"record-{rank}.json").read_text()) for rank in range(processes)]


def arguments():
    return Path(sys.argv[1]), int(sys.argv[2])
