"""Calls the user's function, or an instance of the user's class, in this process."""

import pickle
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from runner.errors import Place, RunnerError, shown
from runner.frames.frames import Frames, FramesOrRecord, Origin
from runner.frames.spec import ImageSpec
from runner.stages.core import file_watch
from runner.stages.core.boxes import frame_error
from runner.stages.core.host import HostFrame, HostStep
from runner.stages.python.arguments import INFO, FrameCall, FrameInfo, argument_of
from runner.stages.python.module import StageModule
from runner.stages.python.results import NotAsDeclared, item_of
from runner.storage.state import StaleCheckpoint


class FunctionKeys(NamedTuple):
    """What a python stage's keys say about the function and its calls."""

    path: str
    name: str
    keywords: Mapping[str, str]  # The parameter for each name in `with`.
    has_output: bool  # Whether the stage has the key `output`.
    is_named: bool  # Whether it has the key `as`.
    class_refusal: str | None  # Why the name must not be a class, if it must not.
    place: Place

    @property
    def value_names(self) -> list[str]:
        return [name for name in self.keywords if name != INFO]


class FunctionStep(HostStep):
    """The user's loaded code. The engine runs it directly, or each worker has one."""

    def __init__(self, keys: FunctionKeys, is_kept: bool = False) -> None:
        """With `is_kept`, a result must stay valid after the next call."""
        super().__init__(self._call_on_copies)
        self._keys, self._names, self._module = keys, keys.value_names, StageModule(keys.path)
        self._is_kept = is_kept
        self._instance: Any = None
        self._last: tuple[tuple[str, int], int] | None = None  # The instance's `file_start`, and its last frame.
        try:
            with self._running_user_code("loading it"):
                self._named: Callable[..., Any] = getattr(self._module.load(), keys.name)
            if isinstance(self._named, type) and keys.class_refusal:
                raise RunnerError(keys.class_refusal, keys.place)
        except BaseException:
            self.close()
            raise

    def call(self, call: FrameCall, copies: bool) -> FramesOrRecord | None:
        """Returns the function's result for one frame. Without `copies`, the function gets the values' own memory."""
        keys = self._keys
        given, *others = (argument_of(value, copies) for value in call.values)
        named = {keys.keywords[name]: other for name, other in zip(self._names, others, strict=True)}
        if INFO in keys.keywords:
            named[INFO] = FrameInfo.of(call.origin)
        with self._running_user_code(call.origin.description):
            result = self._callable_for(call.origin)(given, **named)
        try:
            return None if result is None else item_of(result, call, keys.is_named)
        except ValueError as problem:
            advice = self._advice(call) if isinstance(problem, NotAsDeclared) else ""
            raise frame_error(call.origin, f"{keys.name} returned {problem}{advice}", keys.place) from None

    def state(self) -> bytes:
        if self._last is None:
            return b""
        try:
            with file_watch.watching(self._module.folder):
                return pickle.dumps((self._last, self._instance), pickle.HIGHEST_PROTOCOL)
        except BaseException as error:
            stage = f"the python stage's {self._keys.name} in {shown(self._keys.path)}"
            raise StaleCheckpoint(f"{stage} cannot be pickled ({type(error).__name__}: {error})") from None

    def resume(self, state: bytes) -> None:
        if state:
            with self._running_user_code(f"unpickling {self._keys.name} from the checkpoint; run without --resume"):
                self._last, self._instance = pickle.loads(state)

    def close(self) -> None:
        self._module.close()

    def _call_on_copies(self, frame: HostFrame) -> FramesOrRecord | None:
        result = self.call(FrameCall.of(frame, self._names), copies=True)
        if self._is_kept and frame.out is None and isinstance(result, Frames):
            # The function may return an array of its own, and change that in its next call.
            return Frames(result.origin, result.spec, result.data.copy())
        return result

    def _callable_for(self, origin: Origin) -> Any:
        if not isinstance(self._named, type):
            return self._named
        # A timed run rewinds its input, and then numbers the frames from 0 again.
        if self._last is None or self._last[0] != origin.file_start or origin.first <= self._last[1]:
            self._instance = None  # Two instances may not fit in memory together.
            self._instance = self._named()
        self._last = origin.file_start, origin.first
        return self._instance

    def _advice(self, call: FrameCall) -> str:
        """Returns the end of the message about a result that does not have the expected spec."""
        spec = call.expected
        assert spec is not None
        layout = ""
        if isinstance(spec, ImageSpec):
            planes = ", ".join(str(list(spec.size_of(at)[::-1])) for at in range(len(spec.format.components)))
            layout = f" ({spec.dtype} shaped {planes if spec.format.is_subsampled else list(spec.shape)})"
        if self._keys.has_output:
            return f", and its 'output' is {spec}{layout}; return that, or change 'output'"
        return f", and a later stage expects {spec}{layout}, like its input; say in 'output' what it returns"

    @contextmanager
    def _running_user_code(self, where: str) -> Iterator[None]:
        """Watches which files the user's code opens, and turns its exceptions into RunnerError with its line number."""
        path = self._keys.path
        try:
            with file_watch.watching(self._module.folder):
                yield
        except BaseException as error:  # SystemExit and asyncio's CancelledError are no Exceptions.
            lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == path]
            line = f":{lines[-1]}" if lines else ""
            problem = f"{shown(path)}{line}: {type(error).__name__}: {error} ({where})"
            raise RunnerError(problem, self._keys.place) from None
