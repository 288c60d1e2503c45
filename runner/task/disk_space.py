"""Refuses a run whose outputs are known not to fit on their disks."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

from runner.errors import JobError, Place, in_units, shown
from runner.job.output_config import names_stream
from runner.keys.kinds import UserPath
from runner.storage.template import Template, existing_folder, partial_path
from runner.task.checked import CheckedTask
from runner.task.output_checks import spec_of_each_output

_UNCOMPRESSED = ("raw", "y4m", "npy", "dat")


def refuse_what_cannot_fit(jobs: Sequence[Sequence[CheckedTask]], is_starting: bool = False) -> None:
    """Raises JobError if the jobs' uncompressed outputs are larger than the free space of their disks.

    A file that is replaced frees its space only once its job is over. An executor passes `is_starting`, since it
    already knows that it has work to do, whatever its checkpoint says.
    """
    taken = Counter[int]()
    for job in jobs:
        freed = Counter[int]()
        for checked in job:
            task = checked.task
            if task.options.resume and not is_starting and task.store.summary().get("phase") == "finished":
                continue
            taken_already = task.other_work.output_bytes()
            for template, nbytes, place in _outputs(checked):
                folder = existing_folder(template.render())
                disk, free = os.stat(folder).st_dev, shutil.disk_usage(folder).free
                if template.is_single:
                    nbytes, taken_already = nbytes - _size(partial_path(template.render())) - taken_already, 0
                    freed[disk] += _size(template.render())
                elif taken[disk] + nbytes > free:
                    partials = Template(UserPath(template.path.folder, partial_path(template.path.text)))
                    nbytes -= sum(map(_size, chain(template.existing(), partials.existing(leftovers=True))))
                taken[disk] += nbytes
                # Some file systems report no size at all.
                if taken[disk] > free and shutil.disk_usage(folder).total:
                    others = f", {in_units(taken[disk])} with the outputs before it" if taken[disk] > nbytes else ""
                    problem = f"{template} needs {in_units(nbytes)} of space{others}"
                    raise JobError(f"{problem}, and the disk of {shown(folder)} has {in_units(free)} free", place)
        taken.subtract(freed)


def _outputs(checked: CheckedTask) -> Iterator[tuple[Template, int, Place]]:
    """Yields each output whose size is known beforehand, with that size."""
    executor = checked.task.executor
    stages = executor.stages
    if checked.spec is None or not checked.total or stages.drops_frames:
        return
    for config, made in spec_of_each_output(executor, checked.spec):
        if (
            not made
            or config.value not in stages.stored
            or (checked.may_vary and not stages.has_one_size(config.value))
        ):
            continue
        for keys, path, kind in config.written(checked.task.updates(config)):
            if kind in _UNCOMPRESSED and not names_stream(path):
                stored = (config.conversion(made) if keys is config.output else None) or made
                yield Template(path), checked.total * stored.nbytes, keys.place("path")


def _size(path: str) -> int:
    with suppress(OSError):
        return os.path.getsize(path)
    return 0
