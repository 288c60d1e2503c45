"""Decides which executor replaces each golden under `--update-golden`."""

import os
from collections.abc import Sequence
from dataclasses import replace

from runner.frames.sources.keys import InputKeys
from runner.frames.sources.listing import could_match, may_hold_frames
from runner.job.model import ExecutorConfig
from runner.keys.kinds import UserPath
from runner.storage.template import Template
from runner.supervisor.executor_files import Writers
from runner.supervisor.path_index import PathIndex, fixed_prefixes
from runner.task.task import Task


class GoldenUpdates:
    """Lets the first executor that names a golden update it. Later ones wait, and are checked against the update."""

    def __init__(self, executors: Sequence[ExecutorConfig], writers: Writers) -> None:
        self._writers = writers
        self._updaters: dict[str, Task] = {}
        goldens = (config.golden for each in executors for config in each.output_configs if config.golden)
        # One executor's `update: false` protects the file from all the others too.
        self._protected = {os.path.realpath(path) for golden in goldens if not golden.update for path in golden.path}
        self._inputs = PathIndex[dict[tuple[UserPath, bool], InputKeys]](dict)
        for keys in (executor.input for executor in executors):
            for path in keys.path:
                for prefix in fixed_prefixes(path):
                    self._inputs.at(prefix)[path, bool(keys.declared)] = keys

    def assigned_to(self, task: Task) -> Task:
        """Returns the task with the goldens that it updates, and the executors that update its others."""
        goldens = [config.golden for config in task.executor.output_configs if config.golden]
        needs, fixed, updates_any = list(task.needs), set(), False
        for golden in goldens:
            # An earlier job's output is not a golden to replace.
            if golden.pattern or any(map(self._writers.of, golden.path)):
                fixed.add(golden.path)
            elif updater := self._updaters.get(path := os.path.realpath(golden.path[0])):
                fixed.add(golden.path)
                if updater.executor not in needs:
                    needs.append(updater.executor)
                if updater.job != task.job:
                    task = replace(task, golden_updater=f"{updater.job}/{updater.executor.name}")
            elif path in self._protected or self._is_an_input(golden.path[0]):
                fixed.add(golden.path)
            elif reason := golden.why_not_writable():
                raise golden.error(f"cannot be updated, as {reason}; mark it 'update: false'", "path")
            else:
                self._updaters[path], updates_any = task, True
        return replace(task, needs=tuple(needs), updates_golden=updates_any, fixed_goldens=frozenset(fixed))

    def _is_an_input(self, golden: UserPath) -> bool:
        sample = Template(golden).render("stem")
        inputs = (each for found in self._inputs.near(sample, os.path.realpath(sample)) for each in found.items())
        return any(could_match(path, sample) and may_hold_frames(sample, keys, path) for (path, _), keys in inputs)
