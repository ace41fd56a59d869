"""Lightning's `fit` and `validate` see what a plain loop sees, on one process and on two."""

import importlib.util

import pytest

from tests.pipeline.frameworks import runs

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="it needs lightning")


@pytest.mark.parametrize("processes", [1, 2])
def test_every_run_and_every_resume_takes_the_planned_steps(tmp_path, processes):
    records = runs.launch("lightning_runs", tmp_path, processes, torchrun=False)
    four_epochs = runs.planned(tmp_path, 4)
    steps = four_epochs[: 3 * runs.STEPS]
    limited = [step for number, step in enumerate(steps) if number % runs.STEPS < 2]

    for record in records:  # Logged with no batch_size=, over steps of 4 rows and one of 2.
        assert record.pop("means") == pytest.approx([(runs.ITEMS - 1) / 2] * 2)
    expected = {name: limited if name.startswith("limited") else steps for name in records[0]}
    # Lightning counts the rest of an epoch that `max_steps` ended as an epoch of its own.
    expected["max_steps raised"] = four_epochs[: 2 * runs.STEPS] + four_epochs[3 * runs.STEPS :]
    assert len(expected) == 15
    assert {name: runs.joined(records, name) for name in expected} == expected
