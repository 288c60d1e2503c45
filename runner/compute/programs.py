"""Builds programs, each once."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any

from runner.compute.binary_cache import BinaryCache
from runner.compute.opencl import cl
from runner.compute.plan import Launch, Program, Step
from runner.errors import RunnerError, shown


class BuildError(RunnerError):
    """Its message is the compiler's log."""


class Programs:
    def __init__(self, context: Any, on_build: Callable[[], None], cache: BinaryCache | None = None) -> None:
        self._cache = cache
        self._context = context
        self._on_build = on_build
        self._built: dict[Program, Any] = {}
        self._unkept: dict[Program, Any] = {}

    def get(self, program: Program) -> Any:
        if program not in self._built:
            self._built[program] = self._load(program, program.binary) or self._from_cache(program)
            self._on_build()
        return self._built[program]

    def keep(self, launched: Iterable[Step]) -> None:
        """PoCL generates a kernel's code at its first launch, so only after that is a binary worth keeping."""
        for step in launched if self._unkept else ():
            if self._cache and isinstance(step, Launch) and self._unkept.pop(step.program, None):
                self._cache.put(step.program, self.binary(step.program))
                self._on_build()

    def binary(self, program: Program) -> bytes:
        return bytes(self._built[program].get_info(cl.program_info.BINARIES)[0])

    def _from_cache(self, program: Program) -> Any:
        if self._cache is None or not self._cache.takes(program):
            return self._build(program)
        if not (built := self._load(program, self._cache.get(program))):
            built = self._unkept[program] = self._build(program)
        return built

    def _load(self, program: Program, binary: bytes | None) -> Any:
        if binary:
            with suppress(cl.Error):  # The source still serves where the driver turns its own binary down.
                loaded = cl._cl._Program(self._context, self._context.devices, [binary])
                loaded._build(options=" ".join(program.options).encode())
                return loaded
        return None

    def _build(self, program: Program) -> Any:
        options, alias = list(program.options), None
        with ExitStack() as stack:
            if program.include_folder:
                # Drivers split options at spaces, quoted or not, so the folder goes by a name that has none.
                folder = os.open(program.include_folder, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, folder)
                alias = f"/proc/{os.getpid()}/fd/{folder}"
                options += ["-I", alias]
            # pyopencl's public Program adds its own include path, and drops the log of a failed build.
            built = cl._cl._Program(self._context, program.source)
            try:
                built._build(options=" ".join(options).encode())
            except cl.Error as error:
                log = built.get_build_info(self._context.devices[0], cl.program_build_info.LOG)
                log = re.sub(r"(?m)^Device .* failed to build the program$", "", log).strip(" \n\0")
                if alias and program.include_folder:
                    log = log.replace(alias, shown(program.include_folder))
                raise BuildError(_with_own_lines(log, program.source) or str(error)) from None
        return built


def _with_own_lines(log: str, source: str) -> str:
    """NVIDIA's compiler counts the lines of the whole source, whatever its #line directives say."""

    def place(match: re.Match[str]) -> str:
        for distance, line in enumerate(reversed(source.split("\n")[: int(match[1]) - 1])):
            if directive := re.fullmatch(r'#line (\d+) "(.*)"', line):
                return f"{directive[2]}:{int(directive[1]) + distance}"
        return match[0]

    return re.sub(r"<kernel>:(\d+)", place, log)
