import typer

from runner.cli.options import Devices, Jobs, Only, Settings, checked_jobs


def plan(
    context: typer.Context, jobs: Jobs, settings: Settings = None, only: Only = None, devices: Devices = None
) -> None:
    """Checks jobs, and shows their devices, stages, launches and memory. Runs nothing."""
    from runner.cli.plan_text import describe
    from runner.execution.task import Options
    from runner.report.text import printable

    checked = checked_jobs(context.obj, jobs, settings, only, devices, Options())
    print(printable("\n".join(line for job in checked for line in describe(job))))
    raise typer.Exit(int(any(each.problem for job in checked for each in job.executors)))
