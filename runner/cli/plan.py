import typer

from runner.cli.options import Devices, Jobs, Only, Settings, variables


def plan(
    context: typer.Context, jobs: Jobs, settings: Settings = None, only: Only = None, devices: Devices = None
) -> None:
    """Checks jobs, and shows their devices, stages, launches and memory. Runs nothing."""
    from runner.cli.plan_text import describe
    from runner.job.loader import load_jobs
    from runner.report.text import printable
    from runner.supervisor.inventory import take_inventory
    from runner.supervisor.preflight import check_jobs, device_limit
    from runner.task.task import Options

    limit, loaded = device_limit(devices), load_jobs(jobs, variables(settings), only or ())
    checked = check_jobs(loaded, take_inventory(context.obj), limit, Options())
    print(printable("\n".join(line for job in checked for line in describe(job))))
    raise typer.Exit(int(any(each.problem for job in checked for each in job.executors)))
