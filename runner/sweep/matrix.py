"""Reads the `sweep:` of each job, and makes a job of each of its cases at each combination of the sweep's values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from runner import limits
from runner.job.loader import JobFile, JobSource, documents, require_known
from runner.job.matrix import Matrix, Values, plain_values, set_flag, values_key
from runner.job.model import Job, SweepKeys


@dataclass(frozen=True, eq=False)
class Combination:
    """A job, or one case of a job, loaded with one value for each variable of its sweep's matrix."""

    job: Job
    keys: SweepKeys
    values: dict[str, Any]  # The value of each of the matrix's variables, as written in the job.
    flags: str  # The `--set` flags that make `runner run` run this combination.


def load_combinations(sources: Iterable[JobSource], settings: Values) -> list[Combination]:
    known: set[str] = set()
    combinations: dict[tuple[str, str], Combination] = {}
    for document, file in documents(sources):
        job_file = JobFile(document, file, settings)
        for each in _combinations_of_job(job_file, settings):
            if combinations.setdefault((each.job.name, values_key(each.values)), each) is not each:
                raise document.error(
                    f"another job is named '{each.job.name}', and a sweep's points go by that; set 'name'"
                )
        known |= job_file.names.known
    require_known(settings, known)
    return list(combinations.values())


def _combinations_of_job(job_file: JobFile, settings: Values) -> Iterator[Combination]:
    sweep, variables, names = job_file.entry("sweep"), job_file.variables, job_file.names
    written = dict(sweep.mapping([*SweepKeys.model_fields, "matrix"]))
    matrix = Matrix.parse(written.pop("matrix", sweep.holding(None)), variables)
    keys = SweepKeys.parse(variables.substitute(sweep.holding(written)))
    swept, pairs = matrix.combinations(settings), list[tuple[Values, Values]]()
    for chosen in swept:
        pairs += [(case, chosen) for case in job_file.cases(chosen)]
        if len(pairs) > limits.COMBINATIONS:
            raise sweep.error(f"has more than the limit of {limits.COMBINATIONS} combinations, with the job's cases")
    for case, chosen in pairs:
        job = job_file.load(case, chosen)
        flags = (set_flag(name, value) for name, value in {**case, **chosen, **settings}.items() if name in names.used)
        yield Combination(job, keys, plain_values(chosen), " ".join(flags))
    job_file.matrix.require_used(names, (case for case, _ in pairs))
    matrix.require_used(names, swept)
