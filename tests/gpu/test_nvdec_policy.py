"""How `decoder="auto"` shares clips between NVDEC and the CPU, on simulated timings."""

import heapq

import pytest

from sampletables.gpu.nvdec_policy import NvdecPolicy

CPU_SECONDS, PACKETS = 0.1, 80


def simulate(workers, nvdec_seconds, clips=6000):
    """Clips per second, and NVDEC's share. `nvdec_seconds(lent, now)` is how long a clip takes there."""
    policy, on_nvdec = NvdecPolicy(), 0
    running = [(CPU_SECONDS, worker, CPU_SECONDS, False) for worker in range(workers)]
    for _ in range(clips):
        now, worker, seconds, hardware = heapq.heappop(running)
        policy.lent -= hardware
        (policy.nvdec_took if hardware else policy.cpu_took)(seconds, PACKETS)
        hardware = policy.objection() is None
        policy.lent, on_nvdec = policy.lent + hardware, on_nvdec + hardware
        seconds = nvdec_seconds(policy.lent, now) if hardware else CPU_SECONDS
        heapq.heappush(running, (now + seconds, worker, seconds, hardware))
    return clips / now, on_nvdec / clips


@pytest.mark.parametrize("workers", [1, 2, 16])
def test_nvdec_gets_every_clip_while_it_wins(workers):
    assert simulate(workers, lambda lent, now: 0.02)[1] > 0.95


def test_a_saturated_nvdec_and_the_cpu_together_beat_either_alone():
    rate, share = simulate(16, lambda lent, now: max(0.02, lent / 160))  # 160 clips a second, like 16 cores
    assert rate > 1.4 * 160 and 0.4 < share < 0.8


def test_a_slow_nvdec_costs_almost_nothing():
    rate, share = simulate(16, lambda lent, now: 2.0)
    assert rate > 0.99 * 160 and share < 0.001


def test_the_choice_follows_a_change_either_way():
    assert simulate(2, lambda lent, now: 0.12 if now < 10 else 0.02)[1] > 0.9
    rate, _ = simulate(2, lambda lent, now: 0.02 if now < 1 else 1.0)
    assert rate > 0.95 * 20
