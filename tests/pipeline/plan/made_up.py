"""A corpus of bare lengths, for testing plans without files."""

import numpy as np

from sampletables.pipeline.plan.plan import Plan


class Lengths:
    """Items of `frames` frames, at 100 a second. `clips_per_file` makes it a split corpus."""

    def __init__(self, frames, clips_per_file=None):
        self.frames = np.asarray(frames, np.int64)
        self.count = len(self.frames)
        self.file_edges = None if clips_per_file is None else np.cumsum([0, *clips_per_file])
        self._order = np.argsort(self.frames, kind="stable")

    def by_length(self, positions):
        return self._order[positions]

    def seconds(self, item):
        return self.frames[item] / 100

    def name(self, item):
        return f"item {item}"


def clips(clips_per_file):
    return Lengths([16] * sum(clips_per_file), clips_per_file)


def steps_of(items, packing, shuffle="full", seed=0, epoch=0):
    plan = Plan(items, packing, shuffle, seed).epoch(epoch)
    return [plan.step(number) for number in range(len(plan))]


def ids_of(*arguments, **options):
    return [step.ids.tolist() for step in steps_of(*arguments, **options)]
