"""Accepts clients, and runs each one's session on its own thread."""

import socket
import threading
import time

from runner.errors import JobError, Place
from runner.server.protocol import InfcomConnection
from runner.server.session import ServerContext, Session
from runner.supervisor.child import POLL_SECONDS

MAX_CLIENTS = 256
_STOP_SECONDS = 1


def open_listener(host: str, port: int) -> socket.socket:
    """Returns a socket that listens on the address. Raises JobError if it cannot."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=MAX_CLIENTS)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise JobError(f"cannot listen on {host}, port {port}: {reason}", Place("--host and --port")) from None


def format_address(address: tuple[str, int]) -> str:
    return f"[{address[0]}]:{address[1]}" if ":" in address[0] else f"{address[0]}:{address[1]}"


def accept_clients(listener: socket.socket, server: ServerContext) -> None:
    """Accepts clients until the server is stopping, and then waits briefly for their sessions to end."""
    threads: list[threading.Thread] = []
    listener.settimeout(POLL_SECONDS)
    while not server.is_stopping.is_set():
        try:
            connection, address = listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except TimeoutError:
            continue
        except OSError:  # The client has gone already, or descriptors have run out for now.
            time.sleep(POLL_SECONDS)
            continue
        if len(threads := [each for each in threads if each.is_alive()]) >= MAX_CLIENTS:
            with connection:
                InfcomConnection(connection, server.packet_bytes).send_done("busy: too many clients", linger=0)
            continue
        threads.append(threading.Thread(target=Session(server, connection, format_address(address)).run, daemon=True))
        threads[-1].start()
    deadline = time.monotonic() + _STOP_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
