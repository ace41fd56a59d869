"""Hugging Face's `Trainer` and Accelerate see what a plain loop sees, on one process and under torchrun."""

import importlib.util

import pytest

from tests.pipeline.frameworks import runs

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="it needs transformers")


@pytest.mark.parametrize("processes", [1, 2])
def test_every_run_and_every_resume_takes_the_planned_steps(tmp_path, processes):
    records = runs.launch("hugging_face_runs", tmp_path, processes, torchrun=True)
    for record in records:
        evaluation = record.pop("evaluation")
        assert evaluation["rows"] == 17 and evaluation["labels"][0] == evaluation["labels"][1]
        assert evaluation["logits"][0] == pytest.approx(evaluation["logits"][1], abs=1e-6)
        assert evaluation["losses"][:2] == pytest.approx(evaluation["losses"][2:] * 2)
        assert record.pop("synced") == [False, True, False, True, True] * 3
        assert all("HuggingFaceMixin" in refusal for refusal in record.pop("refusals"))
    assert len(records[0]) == 9
    steps = runs.planned(tmp_path)
    assert {name: runs.joined(records, name) for name in records[0]} == dict.fromkeys(records[0], steps)
