"""The ring and the handover, on a model whose streams run as late as the events allow."""

import gc
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sampletables.gpu import handover, operations, ring
from sampletables.gpu.session import Session
from tests.gpu.faults import without
from tests.gpu.model import ModelRuntime, memory_at

STEPS, SIZE, PIECE = 40, 1000, 300


def small_session(ring_module=ring, handover_module=handover):
    session = Session(ModelRuntime())
    session.ring = ring_module.PinnedRing(session.runtime, piece_bytes=PIECE, in_flight=3)
    session.handover = handover_module.Handover(session.runtime)
    return session


def batch(step):
    return np.random.default_rng(step).integers(0, 256, SIZE, np.uint8)


def batches(session, prefetch):
    pending = deque()
    for step in range(STEPS + prefetch):
        if step < STEPS:
            pending.append(session.handover.pending(operations.send(session, batch(step))))
        if step >= prefetch:
            yield session.handover.deliver(pending.popleft())


def wrong_steps(session, prefetch, *, late, keep=0):
    """Consume on two streams that the session cannot see. As on a GPU, a queued read has only an address."""
    streams, seen, kept = [session.runtime.new_stream() for _ in range(2)], {}, {}
    for step, array in enumerate(batches(session, prefetch)):
        stream, address = streams[step % 2], array.ctypes.data
        stream.enqueue(
            lambda step=step, address=address: seen.update({step: memory_at(address, SIZE).copy()})
        )
        if not late:
            stream.synchronize()
        if keep and step % keep == 0:
            kept[step] = array[10:]  # A view is enough to hold a batch.
    for stream in streams:
        stream.synchronize()
    wrong = [step for step in range(STEPS) if not np.array_equal(seen[step], batch(step))]
    return wrong + [step for step, view in kept.items() if not np.array_equal(view, batch(step)[10:])]


@pytest.mark.parametrize("prefetch", [0, 1, 4])
@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("keep", [0, 1, 7])
def test_every_batch_is_read_as_it_was_written(prefetch, late, keep):
    assert wrong_steps(small_session(), prefetch, late=late, keep=keep) == []


def test_without_the_wait_for_a_pinned_buffer_batches_are_wrong():
    session = small_session(ring_module=without(ring, "copied.synchronize()"))
    assert wrong_steps(session, 1, late=False)


def test_without_the_wait_for_the_copy_batches_are_wrong():
    session = small_session(handover_module=without(handover, "pending.written.synchronize()"))
    assert wrong_steps(session, 0, late=False)


def test_without_the_wait_for_the_consumer_batches_are_wrong():
    session = small_session(handover_module=without(handover, "self._runtime.wait(self._set_aside[0][0])"))
    assert wrong_steps(session, 1, late=True)


def test_memory_is_bounded_however_late_the_consumer_runs():
    session = small_session()
    assert wrong_steps(session, 4, late=True) == []
    # Prefetched, being written, held, dropped, and two set aside.
    assert session.runtime.device_bytes <= (4 + 1 + 1 + 1 + 2) * SIZE
    assert session.runtime.pinned_bytes <= 3 * PIECE


def test_taking_a_batch_never_waits_for_the_step_before():
    session = small_session()
    stream = session.runtime.new_stream()
    for step, _ in enumerate(batches(session, 2)):
        assert stream.ran < max(step - 1, 1)
        stream.enqueue(lambda: None)


def test_batches_that_are_never_taken_are_freed():
    session = small_session()
    for _ in range(10):
        next(batches(session, 4))
        gc.collect()
    assert session.runtime.device_bytes <= 9 * SIZE


def test_many_threads_share_the_ring():
    session = small_session()
    with ThreadPoolExecutor(6) as pool:
        sent = list(pool.map(lambda step: operations.send(session, batch(step)), range(200)))
    session.runtime.stream.synchronize()
    assert all(
        np.array_equal(memory_at(array.block.ptr, SIZE), batch(step)) for step, array in enumerate(sent)
    )
    assert session.runtime.pinned_bytes <= (3 + 6) * PIECE
