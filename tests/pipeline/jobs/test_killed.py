"""A job that is killed leaves neither workers nor temporary files."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

INDEX_UNTIL_KILLED = """
import os, sys, time
from sampletables.pipeline import Jobs
from sampletables.pipeline.corpus import pools

def wait(done, total):
    if done == total:
        print(executor.submit(os.getpid).result(), flush=True)
        time.sleep(600)

pools._PROCESS_START_SECONDS = -1
with pools.processes_on_demand(1) as executor:
    Jobs(executor=executor, progress=wait).index(sys.argv[1])
"""


def test_workers_and_parts_end_with_a_killed_job(words, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, "-c", INDEX_UNTIL_KILLED, words]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        worker = int(job.stdout.readline())
        job.kill()
        try:
            job.communicate(timeout=60)  # The pipes close once every process that inherited them has ended.
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
            raise
    assert worker != job.pid and not list(temporary.iterdir())
