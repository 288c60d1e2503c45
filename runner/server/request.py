"""Request: what a client in inference mode asks for, once it has been checked."""

from collections.abc import Mapping
from dataclasses import dataclass

from runner.errors import choose_from
from runner.frames.spec import ImageSpec
from runner.server.model import ServedModel
from runner.server.wire import MOST_K, NO_LABEL, Packet, Refusal


@dataclass(frozen=True)
class Request:
    devices: int
    k: int
    has_boxes: bool
    shadow: str | None  # The folder, if it sends names.
    sample: ImageSpec
    packet_bytes: int


def read_request(
    reply: Packet, models: Mapping[str, ServedModel], shadow: str | None, packet_bytes: int
) -> tuple[ServedModel, Request]:
    """Raises Refusal."""
    name, (_, devices, *sizes, sends_names, k, has_boxes) = (reply.message.split() or [""])[0], reply.data[:11]
    if name not in models:
        raise Refusal(f"unknown model '{name}'; {choose_from(name, models)}")
    model = models[name]
    if tuple(sizes) != model.sizes:
        raise Refusal("wrong sizes: it takes {}x{}x{} and makes {}x{}x{}".format(*model.sizes))
    if bool(has_boxes) != model.has_boxes:
        raise Refusal(f"the model {'detects' if model.has_boxes else 'does not detect'} boxes")
    if not 0 <= k <= MOST_K:
        raise Refusal(f"k is 0 to {MOST_K}, not {k}")
    if k and not has_boxes and model.sizes[-1] > NO_LABEL:
        raise Refusal(f"top-k holds {NO_LABEL} classes, and the model has more; set k to 0")
    if devices < 1:
        raise Refusal(f"the number of devices is 1 or more, not {devices}")
    if sends_names and shadow is None:
        raise Refusal("file names need a server with a shadow folder (--shadow)")
    count = min(devices, len(model.devices))
    return model, Request(count, k, model.has_boxes, shadow if sends_names else None, model.sample, packet_bytes)
