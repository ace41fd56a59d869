"""Lets pickles of version 0.1 load. A pickle names each class's module, and these modules have since moved.

This module stands in for all of them, and finds a class by its name.
"""

import importlib
import sys
from typing import Any

_OLD_MODULES = (
    *("corpus.item", "decode.results", "jobs.rewriting", "jobs.running", "verify"),
    *("features", "features.context", "features.htk", "features.label_map", "features.logmel"),
    *("features.mlf", "features.script", "loading", "loading.batch", "loading.loader"),
    *("offline", "offline.evaluator", "offline.report"),
)
# Results that the pipeline returns but does not export, and where they are now.
_RESULTS = {
    "AudioSamples": ".decode.audio",
    "Frame": ".decode.video",
    "FrameBatch": ".decode.video",
    "Report": ".decode.verify",
    "Rewritten": ".jobs.rewrite_job",
    "Tally": ".jobs.runner",
}


def stand_in_for_old_modules() -> None:
    for name in _OLD_MODULES:
        sys.modules[f"{__package__}.{name}"] = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # The pipeline's own `__path__` and the like are not ours.
        raise AttributeError(name)
    return getattr(importlib.import_module(_RESULTS.get(name, "."), __package__), name)
