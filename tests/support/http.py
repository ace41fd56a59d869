"""A loopback HTTP server of a folder, or in front of another. It counts what it sends, and can misbehave."""

import hashlib
import http.client
import re
import threading
import time
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape


@dataclass
class Exchange:
    """A request and its answer. A fault may change the answer, or set `cut` to hang up after some bytes."""

    number: int
    method: str
    target: str
    asked: dict
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut: int | None = None

    def refuse(self, status, body=b""):
        self.status, self.headers, self.body = status, {"content-length": len(body)}, body

    def list(self, keys, more=""):
        """Answer as S3 does with a page of a listing. `more` is the token of the next page."""
        facts = "<Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
        page = "".join(f"<Contents><Key>{escape(key)}</Key>{facts}</Contents>" for key in keys)
        page += more and f"<NextContinuationToken>{more}</NextContinuationToken>"
        self.refuse(200, f"<ListBucketResult>{page}</ListBucketResult>".encode())


class Server(ThreadingHTTPServer):
    """Serves `folder`, or passes requests on to the loopback port `upstream`. Use it in a `with` block.

    Each folder in `folder` also serves as a bucket.
    """

    request_queue_size = 256

    def __init__(self, folder=None, upstream=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.upstream = folder, upstream
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda exchange: None
        self.delay_seconds = 0.0
        self.honours_ranges = self.honours_conditions = True
        self.log = []
        self.lock = threading.Lock()
        self.in_flight = self.most_in_flight = 0

    def server_bind(self):  # HTTPServer's own would look up the host's name.
        self.socket.bind(self.server_address)
        self.server_name, self.server_port = self.socket.getsockname()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client may hang up on an answer that it does not want."""

    @property
    def sent_bytes(self):
        return sum(len(exchange.body) for exchange in self.log if exchange.method == "GET")

    def answer_from_upstream(self, exchange):
        connection = http.client.HTTPConnection("127.0.0.1", self.upstream)
        connection.request(exchange.method, exchange.target, headers=exchange.asked)
        answer = connection.getresponse()
        exchange.status, exchange.body = answer.status, answer.read()
        exchange.headers = {name.lower(): value for name, value in answer.getheaders()}
        if exchange.headers.pop("transfer-encoding", None):
            exchange.headers["content-length"] = len(exchange.body)
        connection.close()

    def answer_from_folder(self, exchange):
        path = self.folder / unquote(urlsplit(exchange.target).path).lstrip("/")
        if exchange.method not in ("GET", "HEAD"):
            return exchange.refuse(405)
        if "list-type" in (query := parse_qs(urlsplit(exchange.target).query)):
            keys = sorted(str(file.relative_to(path)) for file in path.rglob("*") if file.is_file())
            return exchange.list(key for key in keys if key.startswith(query.get("prefix", [""])[0]))
        if not path.is_file():
            return exchange.refuse(404)
        status = path.stat()
        first, stop = 0, status.st_size
        tag = f'"{hashlib.md5(f"{status.st_size} {status.st_mtime_ns}".encode()).hexdigest()}"'
        if self.honours_conditions and exchange.asked.get("if-match", tag) != tag:
            return exchange.refuse(412)
        exchange.headers = {"etag": tag, "last-modified": formatdate(status.st_mtime, usegmt=True)}
        if self.honours_ranges and (
            asked := re.fullmatch(r"bytes=(\d+)-(\d*)", exchange.asked.get("range", ""))
        ):
            first, stop = int(asked[1]), min(int(asked[2] or stop) + 1, stop)
            if first >= stop:
                return exchange.refuse(416)
            exchange.status = 206
            exchange.headers["content-range"] = f"bytes {first}-{stop - 1}/{status.st_size}"
        exchange.headers["content-length"] = stop - first
        with path.open("rb") as file:
            file.seek(first)
            exchange.body = file.read(stop - first) if exchange.method == "GET" else b""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        server, asked = self.server, {name.lower(): value for name, value in self.headers.items()}
        self.rfile.read(int(asked.get("content-length", 0)))
        with server.lock:
            exchange = Exchange(len(server.log), self.command, self.path, asked)
            server.log.append(exchange)
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(server.delay_seconds)
        (server.answer_from_upstream if server.upstream else server.answer_from_folder)(exchange)
        server.fault(exchange)
        with server.lock:
            server.in_flight -= 1
        self.close_connection = exchange.cut is not None
        if exchange.cut != 0:
            self.send_response_only(exchange.status)
            for name, value in exchange.headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(exchange.body[: exchange.cut] if self.command != "HEAD" else b"")

    def log_message(self, *arguments):
        """The server has a log of its own."""

    do_GET = do_HEAD = do_PUT = do_PROPFIND = serve
