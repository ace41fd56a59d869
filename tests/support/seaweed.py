"""A real S3 server, SeaweedFS, on loopback."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

BUCKET = "corpus"
KEY_ID, SECRET = "test-key-id", "test-secret-key"
_SERVERS = ("master", "volume", "filer", "s3")
_START_SECONDS = 90


def _free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def environment(port):
    """With keys and an endpoint, obstore asks nobody else for either."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
    }


def store_at(port):
    from obstore.store import S3Store

    config = {name.lower(): value for name, value in environment(port).items()}
    return S3Store(
        BUCKET, config=config, client_options={"allow_http": True}, retry_config={"max_retries": 0}
    )


@contextmanager
def seaweed(folder):
    """Yields the port of a server that has one empty bucket and wants signed requests."""
    from obstore.exceptions import BaseError

    keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{server}.port{kind}" for server in _SERVERS for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    options = ports | {
        "dir": ".",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 20,
        "volume.minFreeSpace": 0,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "-logtostderr", "server", *(f"-{name}={value}" for name, value in options.items())]
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        deadline, store = time.monotonic() + _START_SECONDS, store_at(ports["s3.port"])
        # A bucket is a folder of the filer.
        bucket = urllib.request.Request(
            f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/", method="POST"
        )
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(bucket, timeout=5).close()
            with suppress(OSError, BaseError):
                store.put("ready", b"yes")
                store.delete("ready")
                break
            time.sleep(0.2)
        else:
            raise RuntimeError(f"SeaweedFS did not start:\n{(folder / 'log').read_text()[-3000:]}")
        yield ports["s3.port"]
    finally:
        process.kill()
        process.wait()
        for server in _SERVERS:  # It has no option for where these go.
            Path(f"/tmp/seaweedfs-{server}-grpc-{ports[f'{server}.port.grpc']}.sock").unlink(missing_ok=True)
