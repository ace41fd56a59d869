"""The offline evaluation job: each part runs the model over a range of the items."""

import dataclasses

from sampletables.pipeline.jobs.offline.evaluator import OfflineEvaluator, OfflineReport
from sampletables.pipeline.jobs.parts import Outcome
from sampletables.pipeline.jobs.runner import Runner

# Every part is sent the model and the corpus, so there are few.
_MOST_PARTS, _FEWEST_ITEMS = 256, 8


@dataclasses.dataclass(frozen=True)
class EvaluateTask:
    evaluator: OfflineEvaluator
    items: range

    def identity(self) -> object:
        evaluator = self.evaluator
        return evaluator.corpus.fingerprint, str(evaluator.folder), evaluator._outputs, repr(self.items)

    def inputs(self) -> list[str]:
        """The corpus's fingerprint stands for them."""
        return []

    def outputs(self) -> list[str]:
        keys = self.evaluator.corpus.table["key"][self.items.start : self.items.stop].to_pylist()
        return [str(self.evaluator.path(key, output)) for key in keys for output in self.evaluator._outputs]

    def run(self) -> Outcome:
        report = self.evaluator.run(self.items)
        settled = not (report.failed or report.non_finite)
        return Outcome.of_records([dataclasses.asdict(report)], settled=settled)


def run_evaluate(runner: Runner, evaluator: OfflineEvaluator) -> OfflineReport | None:
    items = range(len(evaluator.corpus))
    size = max(-(-len(items) // _MOST_PARTS), _FEWEST_ITEMS)
    tasks = [EvaluateTask(evaluator, items[first : first + size]) for first in items[::size]]
    reports = runner.collect("evaluate", tasks, lambda record: OfflineReport(**record))
    return None if reports is None else sum(reports, OfflineReport())
