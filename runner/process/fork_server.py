"""The process that executors are forked from. It has done the imports, and has opened no driver.

A driver does not survive `fork`, and Python's own start methods would import the user's main script again.
"""

import ctypes
import gc
import math
import os
import pkgutil
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import platformdirs

from runner.errors import RunnerError
from runner.frames.quiet import silence_decoders
from runner.process.channel import Channel
from runner.process.fork_requests import EXIT_SECONDS, PAIR, ForkReply, ForkRequest
from runner.process.messages import Call, ExecutorCommand, Failed, LastMessage, Update
from runner.process.parent import Parent

_PRELOADED = ("runner.executor.main", "runner.executor.queries")
_MOST_DESCRIPTORS = 8
_PR_SET_PDEATHSIG = 1


@dataclass
class _Forked:
    """A child that has not been reaped. Until it is, no other process can be given its id."""

    folder: str
    give_up_at: float = math.inf  # Set when it is first killed.


def serve(descriptor: int) -> None:
    """Answers a Launcher's requests, none of which waits for a child, until that process has finished or died."""
    _preload()
    children: dict[int, _Forked] = {}
    with socket.socket(fileno=descriptor) as connection, suppress(ConnectionError):
        while True:
            message, descriptors, _, _ = socket.recv_fds(connection, PAIR.size, _MOST_DESCRIPTORS)
            if not message:
                break
            request, pid = PAIR.unpack(message)
            # Nobody asks again about a child that did not exit in time, so it is reaped here if it has by now.
            for abandoned in [each for each, child in children.items() if child.give_up_at < time.monotonic()]:
                if abandoned != pid:
                    _kill(children, abandoned)
            reply = _spawn(children, connection, descriptors) if request == ForkRequest.SPAWN else _kill(children, pid)
            connection.sendall(PAIR.pack(*reply))
    while any(child.give_up_at > time.monotonic() for child in children.values()):
        for pid in list(children):
            _kill(children, pid)
        time.sleep(0.002 if children else 0)
    for child in children.values():
        shutil.rmtree(child.folder, ignore_errors=True)
    os._exit(0)


def _preload() -> None:
    # BLAS would start its threads now, on every core. It is never used here.
    asked = os.environ.get("OPENBLAS_NUM_THREADS")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.disable()
    for module in _PRELOADED:
        pkgutil.resolve_name(module)
    silence_decoders()
    # A collection in a child would touch, and so copy, every page of what was imported.
    gc.freeze()
    gc.enable()
    os.environ.pop("OPENBLAS_NUM_THREADS")
    if asked is not None:
        os.environ["OPENBLAS_NUM_THREADS"] = asked


def _new_folder() -> str:
    """Returns a temporary folder for the code that a child's PoCL generates. The BinaryCache keeps what is reused."""
    for find_parent in (tempfile.gettempdir, lambda: platformdirs.user_cache_dir("runner", ensure_exists=True)):
        with suppress(OSError):
            if not os.statvfs(parent := find_parent()).f_flag & os.ST_NOEXEC:
                return tempfile.mkdtemp(prefix="runner-", dir=parent)
    return ""


def _spawn(children: dict[int, _Forked], connection: socket.socket, descriptors: list[int]) -> tuple[ForkReply, int]:
    server, folder = os.getpid(), _new_folder()
    try:
        if (pid := os.fork()) == 0:
            connection.close()
            if folder:
                os.environ["POCL_CACHE_DIR"] = folder
            _run_child(server, *descriptors)
    except OSError as error:  # The server must go on, since all its children would die with it.
        shutil.rmtree(folder, ignore_errors=True)
        return ForkReply.FORK_FAILED, error.errno or 0
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
    with suppress(OSError):  # Both sides set the group, so that it exists whichever runs first.
        os.setpgid(pid, pid)
    children[pid] = _Forked(folder)
    return ForkReply.SPAWNED, pid


def _kill(children: dict[int, _Forked], pid: int) -> tuple[ForkReply, int]:
    """Kills a child and every process that it started, and reaps the child if it has exited."""
    if (child := children.get(pid)) is None:  # It belonged to an earlier server, and died with that.
        return ForkReply.EXITED, -signal.SIGKILL
    child.give_up_at = min(child.give_up_at, time.monotonic() + EXIT_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    reaped, status = os.waitpid(pid, os.WNOHANG)
    if not reaped:
        return ForkReply.STILL_RUNNING, 0
    shutil.rmtree(children.pop(pid).folder, ignore_errors=True)
    return ForkReply.EXITED, os.waitstatus_to_exitcode(status)


def _run_child(server: int, control: int, log: int, *others: int) -> NoReturn:
    """Calls the entry point that the parent names, with a Parent before its arguments, and sends what it returns."""
    status = 1
    try:
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != server:
            os._exit(status)
        for descriptor in (control, *others):
            os.set_inheritable(descriptor, False)
        channel = Channel[Update | LastMessage, Call | ExecutorCommand](socket.socket(fileno=control))
        parent = Parent(channel, os.dup(1), others)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        call = channel.receive()
        assert isinstance(call, Call)
        try:
            last = pkgutil.resolve_name(call.entry_point)(parent, *call.args)
        except RunnerError as error:
            last = Failed(error)
        channel.send(last)
        status = 0
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)
