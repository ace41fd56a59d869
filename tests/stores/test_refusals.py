"""A refusal sets a file aside only if it is about that file. Any other stops the work."""

import pickle
from urllib.parse import unquote

import pytest

import sampletables as st
from sampletables.errors import StoreError
from sampletables.pipeline import Audio, ByCount, Corpus, Jobs, Loader
from sampletables.stores.listing import is_pattern
from tests.support.shards import shards_of

NAMES = ("no/00_a.wav", "no/01_b.wav")


@pytest.fixture(autouse=True)
def no_retries(own_environment, monkeypatch):
    monkeypatch.setenv("SAMPLETABLES_RETRIES", "0")


@pytest.fixture
def urls(server, buckets, words):
    """Gives the URLs of two files in a kind of store."""

    def urls_in(store):
        folder = f"{store}://words" if store in ("s3", "gs", "az") else f"{server.url}/words"
        return [f"{folder}/{name}" + "?sig=1" * (store == "signed") for name in NAMES]

    return urls_in


def refusal(status, code, only=""):
    body = f"<Error><Code>{code}</Code></Error>".encode() if code else b""
    return lambda exchange: exchange.refuse(status, body) if unquote(exchange.target).endswith(only) else None


def failed_rows(corpus):
    return Loader(corpus, {"x": Audio()}, ByCount(2), shuffle=False, max_failures=9)[0].failed.tolist()


@pytest.mark.parametrize(
    ("store", "status", "code"),
    [
        ("s3", 400, "ExpiredToken"),
        ("s3", 403, "RequestTimeTooSkewed"),
        ("s3", 403, "InvalidAccessKeyId"),
        ("s3", 403, "SignatureDoesNotMatch"),
        ("s3", 403, "AccessDenied"),
        ("s3", 403, ""),
        ("s3", 404, "NoSuchBucket"),
        ("gs", 401, "AuthenticationRequired"),
        ("gs", 403, "UserProjectAccountProblem"),
        ("gs", 429, "SlowDown"),
        ("az", 403, "AuthenticationFailed"),
        ("az", 403, "AuthorizationPermissionMismatch"),
        ("az", 404, "ContainerNotFound"),
        ("signed", 403, "AccessDenied"),
        ("signed", 410, ""),
        ("web", 401, ""),
        ("web", 403, ""),
        ("web", 429, ""),
    ],
)
def test_a_refusal_that_says_nothing_of_the_file_stops_all_work(server, urls, tmp_path, store, status, code):
    files = urls(store)
    corpus, jobs = Corpus.scan(files), Jobs(tmp_path / "work")
    server.fault = refusal(status, code)
    for work in (
        lambda: Corpus.scan(files),
        lambda: Corpus.scan(files, previous=corpus),
        lambda: failed_rows(corpus),
        lambda: jobs.index(files),
        lambda: Jobs().verify(corpus),
        lambda: Jobs().rewrite(corpus, tmp_path / "new"),
    ):
        with pytest.raises(StoreError, match=rf"^[a-z0-9]+://\S*\.wav: .*{code or status}") as raised:
            work()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert str(copy) == str(raised.value) and isinstance(copy, PermissionError) == (status == 403)


@pytest.mark.parametrize(
    ("store", "status", "code", "reason"),
    [
        ("s3", 404, "NoSuchKey", "No such object"),
        ("s3", 403, "AccessDenied", "Access to this object is denied"),
        ("gs", 403, "AccessDenied", "Access to this object is denied"),
        ("s3", 403, "InvalidObjectState", "restore it"),
        ("az", 409, "BlobArchived", "restore it"),
        ("web", 410, "", "No such object"),
    ],
)
def test_a_refusal_of_one_file_costs_only_that_file(server, urls, store, status, code, reason):
    corpus = Corpus.scan(urls(store))
    server.fault = refusal(status, code, only="_b.wav")
    smaller = Corpus.scan(urls(store))
    assert len(smaller) == 1 and reason in dict(smaller.rejected)["01_b.wav"]
    assert failed_rows(corpus) == [False, True]
    assert [report.ok for report in Jobs().verify(corpus)] == [True, False]


@pytest.mark.parametrize("name", ["gone.wav", "oauth2/token/gone.wav"])
def test_the_words_of_a_missing_files_page_or_name_mean_nothing(server, buckets, name):
    server.fault = lambda exchange: exchange.refuse(404, b'<a href="/oauth2/in">computeMetadata</a>')
    for folder in (server.url, "s3://words"):
        with pytest.raises(FileNotFoundError, match="No such object"):
            st.open(f"{folder}/{name}")


def test_a_login_page_is_not_taken_for_the_file(server, urls):
    corpus = Corpus.scan(urls("web"))
    server.fault = lambda exchange: exchange.refuse(200, b"Log in")
    for work in (lambda: Corpus.scan(urls("web"), previous=corpus), lambda: failed_rows(corpus)):
        with pytest.raises(StoreError):
            work()


def test_a_refused_shard_is_not_taken_for_a_missing_member(server, words, tmp_path):
    shards_of(words, tmp_path, 12)
    members = Corpus.scan(f"{server.url}/shard-000.tar").column("path")[:2]
    corpus = Corpus.scan(members)
    server.fault = refusal(403, "", only=".tar")
    with pytest.raises(StoreError, match="403"):
        Corpus.scan(members, previous=corpus)


def test_an_outage_does_not_turn_a_name_into_a_pattern(server, buckets):
    server.fault = refusal(503, "SlowDown")
    with pytest.raises(StoreError, match="503"):
        is_pattern("s3://words/take[1].wav")


def test_a_prefix_is_scanned_where_a_missing_key_is_denied(server, buckets, words):
    server.fault = refusal(403, "AccessDenied", only="/words/no")
    assert len(Corpus.scan("s3://words/no")) == len(Corpus.scan(words / "no"))


@pytest.mark.parametrize("status", [403, 404])
def test_an_aws_profile_is_not_read_and_the_error_says_how_to_use_it(server, tmp_path, monkeypatch, status):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text("[mine]\naws_access_key_id=a\naws_secret_access_key=b\n")
    settings = {"AWS_METADATA_ENDPOINT": server.url, "AWS_ENDPOINT_URL": server.url}
    for name, value in (settings | {"AWS_PROFILE": "mine", "HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    server.fault = refusal(status, "")
    with pytest.raises(StoreError, match=r"no credentials.*AWS_PROFILE.*aws configure export-credentials"):
        Corpus.scan(["s3://words/a.wav"])
    assert {exchange.target for exchange in server.log} == {"/latest/api/token"}
