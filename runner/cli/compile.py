import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli.options import Shapes, named_shapes
from runner.errors import Place, counted

if TYPE_CHECKING:
    from runner.nn.graph import Graph


def compile(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx file, or an NNEF folder or .tgz.")],
    folder: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="The folder to write the compiled model to.")
    ],
    shape: Shapes = None,
    precision: Annotated[
        str, typer.Option(metavar="fp32|fp16", help="The precision of the kernels to build.")
    ] = "fp32",
    outputs: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A tensor to output in place of the model's own outputs. May be repeated."),
    ] = None,
    devices: Annotated[str, typer.Option(metavar="DEVICE", help="The device to build for.")] = "auto",
) -> None:
    """Optimises a network and builds its kernels, into a folder that a job can use as its 'model'."""
    from runner.job.model import ExecutorKeys
    from runner.keys.tree import ConfigNode, from_python
    from runner.report.text import printable
    from runner.stages.network import Network
    from runner.supervisor.compilation import compile_network
    from runner.supervisor.inventory import take_inventory
    from runner.task.devices import assign_devices

    def keys(**values: object) -> ConfigNode:
        places = {name: Place("MODEL" if name == "model" else f"--{name}") for name in values}
        entries = {name: from_python(value, places[name]) for name, value in values.items() if value is not None}
        return ConfigNode(entries, Place("compile"), os.getcwd())

    stage = Network.parse(keys(model=model, precision=precision, outputs=outputs))
    request = ("compile", ExecutorKeys.parse(keys(devices=devices)).devices, Place("--devices"))
    device = assign_devices([request], take_inventory(context.obj), ())[0].devices[0]
    shapes = named_shapes(shape)
    fitted = compile_network(context.obj, stage, shapes, device, os.path.abspath(os.path.expanduser(folder)))
    lines = [*_layers("before folding", fitted.graph), "", *_layers("after folding and fusing", fitted.fused), ""]
    print(printable("\n".join([*lines, f"wrote {folder}: {fitted.given} -> {fitted.made}, built for {device.name}"])))


def _layers(title: str, graph: "Graph") -> Iterator[str]:
    yield f"{counted(len(graph.layers), 'layer')} {title}:"
    for number, layer in enumerate(graph.layers, 1):
        yield f"{number:5}. {layer.kind} -> {layer.output.name} {list(layer.output.shape)}"
