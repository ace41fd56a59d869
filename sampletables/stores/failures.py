"""What a failed request means: a fault of the file, or of the store, the network or the credentials.

Only the first kind may set a file aside, so whatever is in doubt is a `StoreError`. obstore's own message is
never quoted, because it holds the URL with its credentials, and the server's reply.
"""

import errno
import re

from sampletables.errors import MediaError, StoreError, UnsupportedError, printable
from sampletables.stores.locations import access_of, is_web


class OutageError(StoreError):
    """No whole answer came, but one may come if the request is sent again."""


class BusyError(OutageError):
    """The server answered that it cannot serve the request for now."""


class RangeError(StoreError):
    """The server answered a range with the whole object, or found the range to lie past its end."""


class _SystemStyleError(StoreError):
    """It has an `errno` and a `filename`, and still starts its message with the name."""

    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}"


class NoBucketError(_SystemStyleError, FileNotFoundError):
    """The whole bucket or container is missing."""


class RefusedError(_SystemStyleError, PermissionError):
    """The server answered 403, as it does for an expired signature, a wrong clock or a rotated key."""


class DeniedError(RefusedError):
    """A bucket knew who asked, and denied access: perhaps to this object, perhaps to everything."""


_CREDENTIALS = {
    "s3": "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public bucket. "
    'AWS_PROFILE, ~/.aws and SSO are not read; for those, run: eval "$(aws configure export-credentials '
    '--format env)"',
    "gs": "set GOOGLE_APPLICATION_CREDENTIALS, or GOOGLE_SKIP_SIGNATURE=true for a public bucket",
    "az": "set AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_KEY",
}
_SIGN_AGAIN = (
    "a signature may have expired, and an index keeps no URL's query or password, so give or scan the signed "
    "URL again; if only this file is forbidden, leave it out"
)
_STATUS = re.compile(r"status code: (([0-9]{3})[A-Za-z ]*)")
_ERROR_CODE = re.compile(r"<Code>([A-Za-z]{1,60})</Code>")
_TOKEN_REQUEST = re.compile(r"/latest/(api/token|meta-data)|computeMetadata|token request|Credential \{")
_ODD_KEY = re.compile(r'Path "(.*?)"(?: contained empty path segment|: Encountered illegal)', re.DOTALL)
_ODD_HEADER = re.compile(r"Invalid(ContentDisposition|Metadata) \{")
_KEY_RULE = 'obstore takes no key with a control character, or with a part that is empty, "." or ".."'
_NO_RANGES = "the server ignores range requests; use one that honours them, or copy the file"
_DROPPED = "the connection was dropped, also on each retry"
# By a word of obstore's account. The first that occurs in it counts.
_CAUSES: dict[str, tuple[type[StoreError], str]] = {
    "RangeNotSupported": (RangeError, _NO_RANGES),
    "NotPartial": (RangeError, _NO_RANGES),
    "UnexpectedRange": (StoreError, "the server sent other bytes than those asked for"),
    "BareRedirect": (StoreError, "the bucket is in another region; set AWS_REGION"),
    "kind: Timeout": (OutageError, "the request timed out; SAMPLETABLES_TIMEOUT sets the seconds allowed"),
    "InvalidCertificate": (
        StoreError,
        "the server's certificate is not trusted; SSL_CERT_FILE can name its authority",
    ),
    "kind: Connect": (OutageError, "the server cannot be reached; check the address and the network"),
    "kind: Interrupted": (OutageError, _DROPPED),
    "kind: Request": (OutageError, _DROPPED),
    "kind: Body": (OutageError, _DROPPED),
    "ContentLength": (StoreError, "the server does not state the file's size"),
    "BadHeader": (StoreError, "the server's ETag or Last-Modified is not ASCII, which obstore requires"),
    "MissingAccount": (StoreError, "no storage account is named; set AZURE_STORAGE_ACCOUNT_NAME"),
    "Config error": (StoreError, 'a setting in the environment is malformed; times need a unit, as in "60s"'),
    "BadScheme": (
        StoreError,
        "the endpoint is plain HTTP, which the environment's ALLOW_HTTP setting forbids",
    ),
}


def explain(url: str, error: Exception) -> OSError | MediaError:
    """Our error for one of obstore's."""
    text = str(error)
    status = _STATUS.search(text)
    # The server's reply follows its status, and may mention anything.
    account = text[: status.start()] if status else text
    if not is_web(url) and _TOKEN_REQUEST.search(account) and not isinstance(error, FileNotFoundError):
        kind = OutageError if not status or _may_pass(int(status[2])) else StoreError
        return kind(f"{url}: no credentials were found or accepted; {_credentials(url)}")
    if status:
        return _explain_answer(url, error, status)
    if key := _ODD_KEY.search(text):
        if isinstance(error, ValueError):
            return UnsupportedError(f"{url}: {_KEY_RULE}; rename the object")
        return StoreError(
            f'{url}: cannot be listed, because it holds the key "{printable(key[1])}" and {_KEY_RULE}; '
            "rename or delete that object, or give a manifest of the files"
        )
    if header := _ODD_HEADER.search(text):
        name = "metadata" if header[1] == "Metadata" else "Content-Disposition"
        return UnsupportedError(
            f"{url}: is served with {name} that is not ASCII, which obstore refuses; percent-encode or "
            "remove that header, or copy the file"
        )
    for word, (cause_kind, cause) in _CAUSES.items():
        if word in text:
            return cause_kind(f"{url}: {cause}")
    return StoreError(
        f"{url}: the request failed ({type(error).__name__}); check the URL and the store's settings"
    )


def _explain_answer(url: str, error: Exception, status: re.Match[str]) -> OSError:
    number, found = int(status[2]), _ERROR_CODE.search(status.string, status.end())
    code, named = (found[1], f" ({found[1]})") if found else ("", "")
    answer = f"the server answered {status[1].strip()}{named}"
    if _may_pass(number) or code == "RequestTimeout":
        return BusyError(f"{url}: {answer}; try again later, or raise SAMPLETABLES_RETRIES")
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return NoBucketError(errno.ENOENT, f"No such bucket{named}; check its name and endpoint", str(url))
    # obstore's type tells the object's own 404 from that of a request for credentials.
    is_missing = number == 404 and isinstance(error, FileNotFoundError)
    # 410 is also how nginx turns down a signed link that has expired.
    if is_missing or (number == 410 and not access_of(url).query):
        return FileNotFoundError(errno.ENOENT, f"No such object{named}", str(url))
    if code in ("InvalidObjectState", "BlobArchived"):
        return PermissionError(errno.EACCES, f"{answer}; the object is archived, so restore it", str(url))
    if number == 416:
        return RangeError(f"{url}: {answer}")
    remedy = "set this machine's clock right" if code == "RequestTimeTooSkewed" else _credentials(url)
    if number == 403:
        is_denied = not is_web(url) and code in ("AccessDenied", "AuthorizationPermissionMismatch")
        return (DeniedError if is_denied else RefusedError)(errno.EACCES, f"{answer}; {remedy}", str(url))
    if number not in (400, 401, 410):
        remedy = "check the URL and the store's settings"
    return StoreError(f"{url}: {answer}; {remedy}")


def _may_pass(status: int) -> bool:
    return status in (408, 429) or status >= 500


def _credentials(url: str) -> str:
    return _CREDENTIALS.get(url.partition("://")[0].lower(), _SIGN_AGAIN)
