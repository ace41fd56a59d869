"""Keeping Ctrl-C from being lost inside PyAV.

Python runs a signal's handler in the next Python code that it executes. PyAV's compiled modules execute some
whenever an exception passes through them, to add to its traceback, and discard whatever that code raises.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_SIGNALS: list[int] = sorted(signal.valid_signals())


@contextmanager
def signals_held() -> Iterator[None]:
    """Put off Python's signal handlers until the block ends, which must be soon."""
    if threading.current_thread() is not threading.main_thread():  # Handlers run on no other thread.
        yield
        return
    handlers = {number: handler for number in _SIGNALS if callable(handler := signal.getsignal(number))}
    holding = True

    def hold(number: int, frame: FrameType | None) -> None:
        if holding:
            arrived.callback(handlers[number], number, frame)
        else:
            handlers[number](number, frame)

    with ExitStack() as arrived:
        try:
            for number in handlers:
                signal.signal(number, hold)
            yield
        finally:
            holding = False
            for number, handler in handlers.items():
                signal.signal(number, handler)
