"""The help, the hints, and what a first run says."""

import os
import re
import shlex
import subprocess
import tomllib

import pytest
import typer
from typer.testing import CliRunner

from runner.cli.app import app
from runner.errors import JobError, choose_from
from runner.frames.sources.keys import InputKeys
from runner.job.loader import load_jobs
from runner.stages.registry import STAGES
from tests.conftest import ROOT, RUNNER

GROUP = typer.main.get_command(app)


def output_of(*args):
    return CliRunner().invoke(app, list(args), prog_name="runner").output


@pytest.mark.parametrize("command", [[], *([name] for name in GROUP.commands)], ids=str)
def test_each_help_has_examples_that_parse_and_no_python_types(command):
    text = output_of(*command, "--help")
    assert not re.search(r"<\w+>|\b(TEXT|INTEGER|PATH|None|str|int)\b|\{[A-Z]|<=x|[a-z]\.\.\.$", text, re.MULTILINE)
    examples = re.split(r"\nExamples?:\n", text)[1].splitlines()
    assert examples
    for program, name, *args in map(shlex.split, examples):
        assert program == "runner" and command in ([], [name])
        if args != ["--help"]:
            GROUP.commands[name].make_context(name, args)


def test_the_version_is_the_packages(project):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"].get("version")
    declared = declared or re.search(r'"([\d.]+)"', (ROOT / "runner/version.py").read_text())[1]
    outcome = project.cli("--version")
    assert (outcome.code, outcome.out) == (0, f"runner {declared}\n")


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        *(("strid", "stride"), ("fromat", "format"), ("Frame", "frames"), ("sise", "size"), ("scan", "scanlines")),
        *(("gaussian", "recursive_gaussian"), ("to-tensor", "to_tensor"), ("topk", "top_k")),
        *((word, None) for word in ("step", "skip", "rotate", "scale", "end", "width", "sharpen", "blur", "to", "")),
    ],
)
def test_a_hint_is_offered_only_when_it_is_close(word, meant):
    advice = choose_from(word, [*InputKeys.model_fields, *STAGES])
    assert advice == f"did you mean '{meant}'?" if meant else advice.startswith("choose from path, ")


def test_the_same_goes_for_commands_and_flags():
    assert "did you mean 'probe'?" in output_of("prboe")
    assert "choose from run, apply, " in output_of("serial")
    assert "runner run a.yaml" in output_of("a.yaml")
    assert "--frames" in output_of("apply", "--frmes", "2")
    assert "--step" in (refusal := output_of("apply", "--step", "2")) and not re.search("--st[^e]", refusal)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("clip.mp4", b"\0\0\0\x20ftypisom" + bytes(2_000_000), "is a video file, not a YAML file; 'runner apply' "),
        ("clip.y4m", b"YUV4MPEG2 W1 H1 Cmono\nFRAME\nx", "is a y4m file, not"),
        ("clip.nv12", bytes([16, 16, 128, 128] * 99), "is binary data, not"),
        ("job.yaml", "name: café".encode("latin-1"), "save it as UTF-8"),
        ("job", "executors: [{name: éé}]".encode("latin-1"), "save it as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_text_is_to_be_saved_as_utf8(project, name, content, message):
    with pytest.raises(JobError, match=message) as refusal:
        load_jobs([project.write(name, content)], {})
    assert ("UTF-8" in message) == ("UTF-8" in str(refusal.value))


def test_only_a_first_run_says_that_it_is_building(project):
    source = {"pattern": "noise", "format": "gray", "size": "16x16", "frames": 1}
    job = project.job({"input": source, "pipeline": ["flip"], "devices": "cpu:0"})
    first, second = (project.run(job, env=os.environ | {"XDG_CACHE_HOME": str(project / "cache")}) for _ in range(2))
    assert [each.out.count("building kernels") for each in (first, second)] == [1, 0]
    assert (first.code, first.only["notes"]) == (0, [])


@pytest.mark.slow
def test_a_first_sweep_says_so_too(project):
    source = {"pattern": "noise", "format": "gray", "size": "16x16", "frames": 1}
    executor = {"input": source, "pipeline": ["transpose"], "devices": "cpu:0"}  # A GPU's driver has its own cache.
    job = project.job(executor, sweep={"repeats": 1, "min_seconds": 0.01})
    sweep = project.cli("sweep", job, env=os.environ | {"XDG_CACHE_HOME": str(project / "cache")})
    assert (sweep.out + sweep.err).count("building kernels") == 1


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", [["--version"], ["stages", "--schema"], ["init", "demo"]])
def test_a_full_disk_for_standard_output_is_an_error_of_one_line(project, monkeypatch, arguments, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with open("/dev/full", "w") as full:
        done = subprocess.run([*RUNNER, *arguments], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "error: No space left on device\n")


@pytest.mark.parametrize("command", ["run", "probe"])
def test_a_working_folder_that_has_been_removed_is_named_as_the_cause(project, command):
    job = project / project.job({"input": "in.y4m"})
    script = 'mkdir gone && cd gone && rmdir ../gone && exec "$@"'
    done = subprocess.run(["sh", "-c", script, "sh", *RUNNER, command, job], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "error: the working folder no longer exists; change to another\n")


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_run_needs_no_standard_streams(project, closing):
    job = project.job({"input": {"pattern": "bars", "format": "gray", "size": "8x8", "frames": 2}, "output": "o.raw"})
    done = subprocess.run(["sh", "-c", f'exec "$@" {closing}', "sh", *RUNNER, "run", job], capture_output=True)
    assert (done.returncode, (project / "o.raw").stat().st_size) == (0, 128)


def test_frames_for_a_closed_standard_output_are_an_error(project):
    job = project.job({"input": {"pattern": "bars", "format": "gray", "size": "8x8", "frames": 2}, "output": "-"})
    done = subprocess.run(["sh", "-c", 'exec "$@" >&-', "sh", *RUNNER, "run", job], capture_output=True, text=True)
    assert done.returncode == 1 and "standard output" in done.stderr and "Traceback" not in done.stderr
