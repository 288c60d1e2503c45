"""The one loop that watches child processes, for `run`, `sweep`, `serve`, `Pipeline` and queries about devices."""

from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any, Generic, Self, TypeVar

from runner.errors import RunnerError
from runner.process.launcher import Launcher
from runner.process.messages import Answered, Call, Failed
from runner.supervisor.child import ChildProcess, Ended, Event

_Key = TypeVar("_Key")


class Watcher(Generic[_Key]):
    """A set of children, each under a key of the caller's, such as its Task. Leaving its `with` block kills them."""

    def __init__(self, launcher: Launcher) -> None:
        self.children: dict[_Key, ChildProcess] = {}  # A child stays here until its Ended event.
        self._launcher = launcher

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_all()
        for _event in self.events():
            pass

    def start(self, key: _Key, entry_point: str, *args: Any, timeout: float, descriptors: Sequence[int] = ()) -> None:
        """Runs a function of `runner.executor` in a new child, which is killed after `timeout` without progress.

        The function is named as text, since importing it would load OpenCL's bindings into this process.
        """
        self.children[key] = ChildProcess(self._launcher, Call(entry_point, args), timeout, descriptors)

    def kill_all(self) -> None:
        for child in self.children.values():
            child.kill()

    def events(self, each_turn: Callable[[], None] = lambda: None) -> Iterator[tuple[_Key, Event]]:
        """Yields the children's events until none is left. The last event of each child is Ended.

        `each_turn` is called at least ten times a second, and may start and kill children.
        """
        while True:
            each_turn()
            if not (children := self.children.values()):
                return
            descriptors = [descriptor for child in children for descriptor in child.descriptors]
            wait(descriptors, min(child.seconds_to_next_poll for child in children))
            for key, child in list(self.children.items()):
                for event in child.poll():
                    if isinstance(event, Ended):
                        del self.children[key]
                    yield key, event


def ask(launcher: Launcher, entry_point: str, *args: Any, seconds: float = 120) -> Any:
    """Returns the answer of a function that runs in a child of its own. Raises RunnerError if it gives none."""
    with Watcher[None](launcher) as watcher:
        watcher.start(None, entry_point, *args, timeout=seconds)
        ended = next(event for _, event in watcher.events() if isinstance(event, Ended))
    if isinstance(ended.last_message, Answered):
        return ended.last_message.value
    if isinstance(ended.last_message, Failed):
        raise ended.last_message.error
    raise RunnerError(f"no answer in {seconds} s" if ended.status == "timeout" else ended.problem)
