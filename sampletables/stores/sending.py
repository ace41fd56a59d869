"""Sending a request through obstore, and again after growing pauses while its fault may pass.

obstore's own retries would end after three minutes at most, reuse the first signature, and not be stoppable.
"""

import random
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from sampletables.errors import MediaError, StoreError
from sampletables.stores.clients import client_for, number_setting
from sampletables.stores.failures import BusyError, OutageError, explain
from sampletables.stores.waiting import call_aside, pause

_Result = TypeVar("_Result")

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 30.0
# About five minutes of pauses, so that a training run outlives the restart of a server.
_RETRIES = 18
# About six seconds. An address that has never answered is more likely mistyped than down.
_FIRST_CONTACT_RETRIES = 6
_PAGE_RETRIES = 5

_answered: set[str] = set()


def send(url: str, request: Callable[[Any, str], _Result], *, paged: bool = False) -> _Result:
    """`request` takes the store and the key.

    A `paged` one is a listing. obstore retries each of its pages briefly, so that it seldom starts over.
    """
    origin = "/".join(url.split("/")[:3])
    chosen = number_setting("SAMPLETABLES_RETRIES", int)
    page_retries = _PAGE_RETRIES if chosen is None else min(int(chosen), _PAGE_RETRIES)
    retries, seconds = 0, _FIRST_PAUSE_SECONDS
    while True:
        try:
            result = call_aside(partial(_send_once, url, request, page_retries if paged else 0))
        except OutageError as error:
            if isinstance(error, BusyError):
                _answered.add(origin)
            default = _RETRIES if origin in _answered else _FIRST_CONTACT_RETRIES
            if retries >= (default if chosen is None else chosen):
                raise
        else:
            _answered.add(origin)
            return result
        # The chance keeps ranks from coming back together, and must not draw on the user's generator.
        pause(seconds * random.SystemRandom().uniform(0.75, 1.25))
        retries, seconds = retries + 1, min(2 * seconds, _LONGEST_PAUSE_SECONDS)


def _send_once(url: str, request: Callable[[Any, str], _Result], retries: int) -> _Result:
    try:
        return request(*client_for(url, retries))
    except ImportError:
        raise StoreError(
            f'{url}: reading a URL needs obstore; in the checkout, run: pip install ".[remote]"'
        ) from None
    except MediaError:
        raise
    except Exception as error:
        failure = explain(url, error)
    raise failure  # Outside the handler, so that no traceback reaches obstore's own message.
