"""The pytest plug-in. Every pytest run loads this module, so it imports the rest only once jobs are asked for."""

from __future__ import annotations  # Any version of pytest must be able to load this module.

import os
from collections.abc import Generator

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("runner-jobs", "runner's jobs").addoption(
        "--runner-jobs",
        action="append",
        metavar="PATH",
        help="Collects each executor of a job file, or of a folder of them, as a test, and adds the flag "
        "--update-golden. May be repeated.",
    )
    parser.addini("runner_jobs", "The job files, or folders of them, to use without --runner-jobs.", type="paths")


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config, parser: pytest.Parser) -> Generator[None]:
    """Adds `--update-golden` late and only if needed, since many projects have a flag of that name themselves."""
    yield
    is_wanted = early_config.known_args_namespace.runner_jobs or early_config.getini("runner_jobs")
    if is_wanted and "--update-golden" in parser.parse_known_and_unknown_args(["--update-golden"])[1]:
        parser.getgroup("runner-jobs").addoption(
            "--update-golden",
            action="store_true",
            help="Creates missing goldens, and replaces those that do not match.",
        )


def pytest_configure(config: pytest.Config) -> None:
    flags = config.getoption("runner_jobs") or []
    paths = [config.invocation_params.dir / os.path.expanduser(each) for each in flags] or config.getini("runner_jobs")
    if paths:
        from runner.pytest_plugin.collection import JobCollection

        config.pluginmanager.register(JobCollection(config, paths, is_from_flag=bool(flags)))
