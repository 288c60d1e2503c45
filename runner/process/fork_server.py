"""The process that executors are forked from. It has paid for the imports, and has opened no driver.

A driver does not survive `fork`, and Python's own start methods would import the user's main script again.
"""

import ctypes
import gc
import os
import shutil
import signal
import socket
import struct
import sys
import tempfile
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

import platformdirs

from runner.frames.quiet import silence_decoders

SPAWN = 0  # Any other request is the id of a child to end.
MESSAGE = struct.Struct("i")
_MOST_DESCRIPTORS = 4
_PR_SET_PDEATHSIG = 1


def serve(descriptor: int) -> None:
    _import_ahead()
    children: dict[int, str] = {}  # With the folder of each.
    with socket.socket(fileno=descriptor) as channel, suppress(ConnectionError):
        while True:
            request, descriptors, _, _ = socket.recv_fds(channel, MESSAGE.size, _MOST_DESCRIPTORS)
            if not request:  # The supervisor has finished, or died.
                break
            (pid,) = MESSAGE.unpack(request)
            if pid == SPAWN:
                folder = _new_folder()
                answer = _spawn(channel, folder, descriptors)
                children[answer] = folder
            else:
                # One of an earlier server has died with that.
                answer = _end(pid, children.pop(pid)) if pid in children else -signal.SIGKILL
            channel.sendall(MESSAGE.pack(answer))
    for pid, folder in children.items():
        _end(pid, folder)
    os._exit(0)


def _import_ahead() -> None:
    # BLAS would start its threads now, on every core. It is never used here.
    asked = os.environ.get("OPENBLAS_NUM_THREADS")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.disable()
    import runner.compute.probe
    import runner.executor.main  # noqa: F401

    silence_decoders()
    # A collection in a child would touch, and so copy, every page of what was imported.
    gc.freeze()
    gc.enable()
    os.environ.pop("OPENBLAS_NUM_THREADS")
    if asked is not None:
        os.environ["OPENBLAS_NUM_THREADS"] = asked


def _new_folder() -> str:
    """For the code that a child's PoCL generates, and then loads. What is worth keeping goes to the BinaryCache."""
    for find_parent in (tempfile.gettempdir, lambda: platformdirs.user_cache_dir("runner", ensure_exists=True)):
        with suppress(OSError):
            if not os.statvfs(parent := find_parent()).f_flag & os.ST_NOEXEC:
                return tempfile.mkdtemp(prefix="runner-", dir=parent)
    return ""


def _spawn(channel: socket.socket, folder: str, descriptors: list[int]) -> int:
    server = os.getpid()
    if (pid := os.fork()) == 0:
        channel.close()
        os.environ |= {"POCL_CACHE_DIR": folder} if folder else {}
        _be_child(server, *descriptors)
    with suppress(OSError):  # Both sides set the group, so that it exists whichever runs first.
        os.setpgid(pid, pid)
    for descriptor in descriptors:
        os.close(descriptor)
    return pid


def _end(pid: int, folder: str) -> int:
    """Until it is reaped here, no other process can have been given its id."""
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    _, status = os.waitpid(pid, 0)
    shutil.rmtree(folder, ignore_errors=True)
    return os.waitstatus_to_exitcode(status)


def _be_child(server: int, control: int, log: int, *others: int) -> NoReturn:
    """Calls the function that the supervisor sends, with a Link before the arguments that come with it."""
    from runner.process.parent import Parent

    status = 1
    try:
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != server:
            os._exit(status)
        for descriptor in (control, *others):
            os.set_inheritable(descriptor, False)
        connection, standard_output = Connection(control), os.dup(1)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        function, args = connection.recv()
        function(Parent(connection, standard_output, others), *args)
        status = 0
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)
