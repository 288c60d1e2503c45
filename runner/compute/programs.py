"""Builds OpenCL programs, or loads their binaries, and keeps each one for reuse."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any

from runner.compute.binary_cache import BinaryCache
from runner.compute.opencl import cl
from runner.compute.plan import Launch, Program, Step
from runner.errors import RunnerError, shown

# This module uses pyopencl's private `_cl._Program` and its `_build`. The public Program adds its own include path and
# options to every build, and keeps the compiler's log of a failed build only inside a longer message. Any release may
# change those private parts, so pyproject.toml bounds pyopencl's version.


class BuildError(RunnerError):
    """A program did not build. The message is the compiler's log."""


class ProgramCache:
    """The built programs of one OpenCL context.

    `on_build` is called after a program is built, loaded or saved, so that the caller can report progress.
    """

    def __init__(self, context: Any, on_build: Callable[[], None], cache: BinaryCache | None = None) -> None:
        self._cache = cache
        self._context = context
        self._on_build = on_build
        self._built: dict[Program, Any] = {}
        self._unsaved: dict[Program, Any] = {}
        self._refused: set[Program] = set()

    def get(self, program: Program) -> Any:
        if program not in self._built:
            self._built[program] = self._load(program, program.binary) or self._from_cache(program)
            self._on_build()
        return self._built[program]

    def builds(self, program: Program) -> bool:
        """Returns whether the driver accepts the program. One that it has refused is not tried again."""
        if program not in self._refused:
            try:
                self.get(program)
            except BuildError:
                self._refused.add(program)
                self._on_build()
        return program not in self._refused

    def save_binaries(self, launched: Iterable[Step]) -> None:
        """Writes the newly built programs of these steps to the BinaryCache.

        The steps must have run, since PoCL generates a kernel's code only at its first launch.
        """
        if not self._unsaved:
            return
        for step in launched:
            if self._cache and isinstance(step, Launch) and self._unsaved.pop(step.program, None):
                self._cache.put(step.program, self.binary(step.program))
                self._on_build()

    def binary(self, program: Program) -> bytes:
        return bytes(self._built[program].get_info(cl.program_info.BINARIES)[0])

    def _from_cache(self, program: Program) -> Any:
        if self._cache is None or not self._cache.accepts(program):
            return self._build(program)
        if not (built := self._load(program, self._cache.get(program))):
            built = self._unsaved[program] = self._build(program)
        return built

    def _load(self, program: Program, binary: bytes | None) -> Any:
        """Returns the program loaded from `binary`, or None if there is none or the driver rejects it."""
        if binary:
            with suppress(cl.Error):  # If the driver rejects its own binary, the caller builds from source.
                loaded = cl._cl._Program(self._context, self._context.devices, [binary])
                loaded._build(options=" ".join(program.options).encode())
                return loaded
        return None

    def _build(self, program: Program) -> Any:
        options, alias = list(program.options), None
        with ExitStack() as stack:
            if program.include_folder:
                # Drivers split options at spaces, quoted or not, so the folder gets an alias without spaces.
                folder = os.open(program.include_folder, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, folder)
                alias = f"/proc/{os.getpid()}/fd/{folder}"
                options += ["-I", alias]
            built = cl._cl._Program(self._context, program.source)
            try:
                built._build(options=" ".join(options).encode())
            except cl.Error as error:
                log = built.get_build_info(self._context.devices[0], cl.program_build_info.LOG)
                log = re.sub(r"(?m)^Device .* failed to build the program$", "", log).strip(" \n\0")
                if alias and program.include_folder:
                    log = log.replace(alias, shown(program.include_folder))
                raise BuildError(_with_original_line_numbers(log, program.source) or str(error)) from None
        return self._retargeted(program, built) if program.ptx_target else built

    def _retargeted(self, program: Program, built: Any) -> Any:
        """Returns the program built again for its `ptx_target`, from the PTX text that NVIDIA gives as a binary."""
        text = bytes(built.get_info(cl.program_info.BINARIES)[0]).replace(b"//@", b"")
        text = re.sub(rb"\.target sm_\w+", f".target {program.ptx_target}".encode(), text, count=1)
        if not (loaded := self._load(program, text)):
            raise BuildError(f"the driver does not build for {program.ptx_target}")
        return loaded


def _with_original_line_numbers(log: str, source: str) -> str:
    """Returns the log with the file names and line numbers that the source's #line directives give.

    NVIDIA's compiler ignores those directives, and counts the lines of the whole source.
    """

    def place(match: re.Match[str]) -> str:
        for distance, line in enumerate(reversed(source.split("\n")[: int(match[1]) - 1])):
            if directive := re.fullmatch(r'#line (\d+) "(.*)"', line):
                return f"{directive[2]}:{int(directive[1]) + distance}"
        return match[0]

    return re.sub(r"<kernel>:(\d+)", place, log)
