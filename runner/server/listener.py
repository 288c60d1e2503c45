"""Accepts clients, and gives each a thread."""

import socket
import threading
import time

from runner.errors import JobError, Place
from runner.server.session import Service, Session
from runner.server.wire import Wire
from runner.supervisor.child import POLL_SECONDS

MOST_CLIENTS = 256
_STOP_SECONDS = 1


def listening(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=MOST_CLIENTS)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise JobError(f"cannot listen on {host}, port {port}: {reason}", Place("--host and --port")) from None


def name_of(address: tuple[str, int]) -> str:
    return f"[{address[0]}]:{address[1]}" if ":" in address[0] else f"{address[0]}:{address[1]}"


def accept_clients(listener: socket.socket, service: Service) -> None:
    """Until the service is stopping."""
    visits: list[threading.Thread] = []
    listener.settimeout(POLL_SECONDS)
    while not service.is_stopping.is_set():
        try:
            connection, address = listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except TimeoutError:
            continue
        except OSError:  # The client has gone already, or descriptors have run out for now.
            time.sleep(POLL_SECONDS)
            continue
        if len(visits := [each for each in visits if each.is_alive()]) >= MOST_CLIENTS:
            with connection:
                Wire(connection, service.packet_bytes).say_done("busy: too many clients", linger=0)
            continue
        visits.append(threading.Thread(target=Session(service, connection, name_of(address)).run, daemon=True))
        visits[-1].start()
    deadline = time.monotonic() + _STOP_SECONDS
    for visit in visits:
        visit.join(max(deadline - time.monotonic(), 0))
