import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from runner.cli.options import Quiet, Restart, Resume
from runner.cli.run import run
from runner.errors import JobError, Place

if TYPE_CHECKING:
    from runner.keys.tree import ConfigNode


def _key(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="The input's keys")


def apply(
    context: typer.Context,
    outputs: Annotated[
        list[str],
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="The file to write, or an output's keys, as in '{path: a.mp4, crf: 20}'. May be repeated.",
        ),
    ],
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT...", help="Files, folders or globs, or - for standard input.")
    ] = None,
    stages: Annotated[
        list[str] | None,
        typer.Option(
            "--stage", "-s", metavar="STAGE", help="A stage, written as in a job, or a pipeline file. May be repeated."
        ),
    ] = None,
    print_job: Annotated[
        bool, typer.Option("--print-job", help="Prints the job file that does the same, and runs nothing.")
    ] = False,
    devices: Annotated[
        str | None, typer.Option(metavar="LIST", help="The devices to run on, such as gpu:0 or cpu:0-3.")
    ] = None,
    resume: Resume = False,
    restart: Restart = False,
    quiet: Quiet = False,
    format: Annotated[str | None, _key("NAME", "The pixel format of raw video, or the one to read a file as.")] = None,
    size: Annotated[str | None, _key("WxH", "The frame size of raw video, such as 1920x1080.")] = None,
    stride: Annotated[str | None, _key("BYTES", "The bytes from one row of raw video to the next.")] = None,
    scanlines: Annotated[str | None, _key("N", "The rows that raw video stores for a frame, with padding.")] = None,
    offset: Annotated[str | None, _key("BYTES", "The bytes to skip at the start of each raw file.")] = None,
    matrix: Annotated[str | None, _key("NAME", "The colour matrix of YUV: bt601, bt709 or bt2020.")] = None,
    range: Annotated[str | None, _key("limited|full", "The colour range.")] = None,
    transfer: Annotated[str | None, _key("pq|hlg", "Declares an input without tags as HDR.")] = None,
    palette: Annotated[str | None, _key("rgb|index", "Whether a palette image gives colours or indices.")] = None,
    decode: Annotated[str | None, _key("auto|host|device", "Where JPEGs are decoded.")] = None,
    dtype: Annotated[str | None, _key("NAME", "The element type of raw tensors, such as float32.")] = None,
    shape: Annotated[str | None, _key("C,H,W", "The shape of one raw tensor.")] = None,
    # With its own name as the placeholder, Typer 0.27 would call the flag --RATE.
    rate: Annotated[str | None, _key("FPS", "The frames a second of input that states none.")] = None,
    every: Annotated[str | None, _key("N", "Takes every Nth frame of each file.")] = None,
    fps: Annotated[str | None, _key("RATE", "Takes this many frames a second from each file.")] = None,
    start: Annotated[str | None, _key("N", "The first frame to read, counting from 0.")] = None,
    frames: Annotated[str | None, _key("N", "The number of frames to read.")] = None,
    loop: Annotated[
        bool | None,
        typer.Option("--loop", help="Repeats the input until --frames are read.", rich_help_panel="The input's keys"),
    ] = None,
    pattern: Annotated[str | None, _key("noise|bars", "A test pattern to generate, in place of INPUT.")] = None,
    seed: Annotated[str | None, _key("N", "The seed of the pattern.")] = None,
) -> None:
    """Runs stages on an input, without a job file."""
    from runner.frames.sources.keys import InputKeys
    from runner.job.loader import load_jobs
    from runner.job.variables import literal
    from runner.job.yaml_file import as_yaml
    from runner.keys.tree import from_flag, from_python

    if bool(inputs) == bool(pattern):
        raise JobError("name an INPUT or a --pattern" + (", not both" if inputs else ""))
    keys = {name: value for name in InputKeys.model_fields if (value := context.params.get(name)) is not None}
    executor = {
        **({"devices": from_flag("devices", devices)} if devices else {}),
        "input": _input(inputs or [], keys),
        "pipeline": _pipeline(stages or []),
        "output": _one_or_list([_output(text) for text in outputs]),
    }
    name = os.path.basename(inputs[0].rstrip("/")).strip() if inputs and len(inputs) == 1 else ""
    named = {"name": from_python(name or "input", Place("INPUT"))} | executor
    job: Any = {"name": "apply", "executors": [{key: literal(node) for key, node in named.items()}]}
    if print_job:
        load_jobs([job], {})
        print("# Paths are relative to this file, so save it in the folder where `runner apply` was run.")
        print(as_yaml({"executors": [{key: literal(node).plain() for key, node in executor.items()}]}), end="")
    else:
        run(context, [job], resume=resume, restart=restart, quiet=quiet)


def _input(paths: list[str], keys: Mapping[str, str | bool]) -> "ConfigNode":
    from runner.keys.tree import from_flag, from_python

    path = from_python(paths[0] if len(paths) == 1 else paths, Place("INPUT"))
    flags = {name: from_flag(name, value) for name, value in keys.items()}
    return path.holding(({"path": path} if paths else {}) | flags) if flags or paths[1:] else path


def _pipeline(texts: list[str]) -> "ConfigNode":
    """Reads the `-s` flags. Each holds a stage or a list of them, as copied from a job, or names a pipeline file."""
    from runner.keys.tree import from_python

    if files := [text for text in texts if text.lower().endswith((".yaml", ".yml")) and ": " not in text]:
        if texts[1:]:
            raise JobError(f"{files[0]} is a whole pipeline, so give no other -s", Place("-s"))
        return from_python(files[0], Place("-s"))
    nodes = (_yaml("-s", text) for text in texts)
    stages = [stage for node in nodes for stage in (node.value if isinstance(node.value, list) else [node])]
    return from_python(stages, Place("-s"))


def _output(text: str) -> "ConfigNode":
    from runner.keys.tree import from_python

    is_mapping = text.strip().startswith("{") and text.strip().endswith("}")
    return _yaml("-o", text) if is_mapping else from_python(text, Place("-o"))


def _yaml(flag: str, text: str) -> "ConfigNode":
    from runner.job.yaml_file import parse_yaml

    return parse_yaml(text, Place(f"{flag} '{text}'"), os.getcwd(), with_lines=False)


def _one_or_list(nodes: "list[ConfigNode]") -> "ConfigNode":
    return nodes[0].holding(nodes) if nodes[1:] else nodes[0]
