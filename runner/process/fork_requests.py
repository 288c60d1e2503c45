"""The protocol between a Launcher and its fork server: two integers each way, with descriptors attached."""

import struct
from enum import IntEnum

PAIR = struct.Struct("ii")
# A killed process can stay in a driver or on a dead file system for ever. After this long, nothing waits for it.
EXIT_SECONDS = 10


class ForkRequest(IntEnum):
    SPAWN = 0  # Comes with the child's descriptors.
    KILL = 1  # Comes with a process id, and is repeated until the reply is EXITED.


class ForkReply(IntEnum):
    SPAWNED = 0  # Comes with the process id.
    FORK_FAILED = 1  # Comes with the error number.
    EXITED = 2  # Comes with the exit code.
    STILL_RUNNING = 3
