import os
import threading
from functools import partial
from typing import Annotated

import typer

from runner.cli.options import Devices, Settings, variables
from runner.cli.signals import SignalHandler
from runner.errors import JobError, Place


def serve(
    context: typer.Context,
    job: Annotated[str, typer.Argument(metavar="JOB", help="A job file.")],
    settings: Settings = None,
    devices: Devices = None,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="The address to listen on. Anyone who can reach it can use the server."),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port to listen on. 0 picks any free port.")
    ] = 28282,
    packet_size: Annotated[
        int, typer.Option(metavar="BYTES", help="The packet size that the clients use: 320, 192 or 128.")
    ] = 320,
    shadow: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Lets clients send the names of files in this folder, in place of images."),
    ] = None,
) -> None:
    """Serves the executors that end in top_k, yolo_boxes or boxes to MIVisionX inference clients."""
    from runner.job.loader import load_jobs
    from runner.report import terminal
    from runner.report.text import device_list
    from runner.server.listener import accept_clients, format_address, open_listener
    from runner.server.model import served_models
    from runner.server.protocol import MESSAGE_BYTES
    from runner.server.session import ServerContext
    from runner.supervisor.inventory import take_inventory
    from runner.supervisor.locks import opened_locks
    from runner.supervisor.preflight import device_limit

    if packet_size not in MESSAGE_BYTES:
        raise JobError(f"expected 320, 192 or 128, not {packet_size}", Place("--packet-size"))
    if shadow is not None and not os.path.isdir(shadow := os.path.expanduser(shadow)):
        raise JobError(f"{shadow} is not a folder", Place("--shadow"))
    loaded, *others = load_jobs([job], variables(settings), needs_input=False)
    if others:
        advice = "cases; pin each axis with --set" if loaded.case else "jobs; name the one to serve"
        raise JobError(f"{job} holds several {advice}")
    limit, inventory = device_limit(devices), take_inventory(context.obj)
    models = {model.name: model for model in served_models(loaded, inventory, limit, packet_size)}
    opened_locks().close()  # An unusable lock file is reported now, and not to the first client.
    log, is_stopping = partial(terminal.say, terminal.console()), threading.Event()
    folder = shadow and os.path.realpath(shadow)
    with open_listener(host, port) as listener:
        signals = SignalHandler(lambda _: is_stopping.set())
        for model in models.values():
            sizes = "{}x{}x{} to {}x{}x{}".format(*model.sizes)
            log(f"model {model.name}: {sizes}, on {device_list(model.task.assignment.labels)}")
        log(f"listening on {format_address(listener.getsockname())}, for packets of {packet_size} bytes")
        accept_clients(listener, ServerContext(models, packet_size, folder, context.obj, inventory, log, is_stopping))
    raise typer.Exit(signals.exit_code(True))
