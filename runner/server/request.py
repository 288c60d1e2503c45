"""Parses and checks the request with which a client starts inference."""

from collections.abc import Mapping
from dataclasses import dataclass

from runner.errors import choose_from
from runner.frames.spec import ImageSpec
from runner.server.model import ServedModel
from runner.server.protocol import MAX_K, NO_LABEL, Packet, SessionError


@dataclass(frozen=True)
class InferenceRequest:
    devices: int  # The number of devices to use.
    k: int  # The number of classes in a top-k result, or 0 for a single label without a score.
    has_boxes: bool
    shadow: str | None  # The shadow folder, if the client sends file names in place of images.
    sample: ImageSpec  # The spec to build the kernels for, before any image has arrived.
    packet_bytes: int


def parse_request(
    reply: Packet, models: Mapping[str, ServedModel], shadow: str | None, packet_bytes: int
) -> tuple[ServedModel, InferenceRequest]:
    """Returns the model and the options in a client's reply to SEND_MODE. Raises SessionError if they are invalid."""
    name, (_, devices, *sizes, sends_names, k, has_boxes) = (reply.message.split() or [""])[0], reply.data[:11]
    if name not in models:
        raise SessionError(f"unknown model '{name}'; {choose_from(name, models)}")
    model = models[name]
    if tuple(sizes) != model.sizes:
        raise SessionError("wrong sizes: it takes {}x{}x{} and makes {}x{}x{}".format(*model.sizes))
    if bool(has_boxes) != model.has_boxes:
        raise SessionError(f"the model {'detects' if model.has_boxes else 'does not detect'} boxes")
    if not 0 <= k <= MAX_K:
        raise SessionError(f"k is 0 to {MAX_K}, not {k}")
    if k and not has_boxes and model.sizes[-1] > NO_LABEL:
        raise SessionError(f"top-k holds {NO_LABEL} classes, and the model has more; set k to 0")
    if devices < 1:
        raise SessionError(f"the number of devices is 1 or more, not {devices}")
    if sends_names and shadow is None:
        raise SessionError("file names need a server with a shadow folder (--shadow)")
    count = min(devices, len(model.devices))
    return model, InferenceRequest(
        count, k, model.has_boxes, shadow if sends_names else None, model.sample, packet_bytes
    )
