"""The commands. Each imports what it needs only when it runs, so that `--help` is quick."""

from collections.abc import Callable
from typing import Annotated

import typer

from runner.cli import apply, compile, devices, diff, init, plan, probe, report, run, serve, stages, sweep
from runner.cli.usage import CliCommand, CliGroup
from runner.version import __version__

# Each command, with the arguments of the examples in its help.
_COMMANDS: dict[Callable[..., None], list[str]] = {
    run.run: ["jobs --junit out/junit.xml", "blur.yaml --set sigma=4 --update-golden"],
    apply.apply: [
        "clip.mp4 -s 'resize: {size: 640x360}' -s flip -o small.mp4",
        "clip.mp4 --fps 1 -o '{path: stills/%06i.jpg, quality: 85}'",
        "dump.yuv --format nv12 --size 1920x1080 -s measure -o stats.csv --print-job",
    ],
    probe.probe: ["clip.mp4 dump.yuv", "model.onnx --shape 3,480,640 --json"],
    plan.plan: ["blur.yaml --devices cpu:0-3"],
    sweep.sweep: ["blur.yaml --label tonight --baseline main --html sweep.html"],
    report.report: ["--label tonight --csv points.csv"],
    devices.devices: ["--json"],
    stages.stages: ["resize"],
    init.init: ["demo"],
    diff.diff: ["out.y4m golden.y4m --min-psnr 40", "a.yuv b.yuv --format nv12 --size 1920x1080"],
    compile.compile: ["resnet18.onnx -o resnet18 --precision fp16 --devices gpu:0"],
    serve.serve: ["classify.yaml --port 28282"],
}

app = typer.Typer(
    cls=CliGroup,
    help="Runs batch jobs on frames, with OpenCL.",
    epilog="runner init demo\nrunner run demo/jobs\nrunner apply --help",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command, examples in _COMMANDS.items():
    epilog = "\n".join(f"runner {command.__name__} {each}" for each in examples)
    app.command(cls=CliCommand, short_help=command.__doc__, epilog=epilog)(command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"runner {__version__}")
        raise typer.Exit


@app.callback()
def _own_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Prints runner's version.")
    ] = False,
) -> None:
    pass
