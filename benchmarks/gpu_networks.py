"""The GPU's network benchmarks: steady-state images per second, against PyTorch with cuDNN."""

import gc
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks import families
from benchmarks.architectures import SIDE, seeded
from benchmarks.families import FAMILIES, Family, write_model
from benchmarks.photos import MEAN, PHOTOS, STD, classifier, write_photos
from benchmarks.timing import calls_a_second, compared, kernel_profile, require_close, resident, timed_job
from runner.cores import usable_cores
from runner.frames.spec import TensorSpec

HEADINGS = ("work", "runner", "PyTorch", "ratio", "spread", "runner's time")
_IN_FP16 = ("resnet50", "googlenet", "mobilenetv2", *FAMILIES)
WORK = ("resnet50", "googlenet", "vit", "convnext", *(f"{name}-fp16" for name in _IN_FP16), "jpegs")
Row = tuple[str, ...]
_BATCH = 64


def rows(name: str, folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
    network, _, precision = ("resnet50-fp16" if name == "jpegs" else name).partition("-")
    if not (family := write_model(network, model := str(folder / "model.onnx"))):
        return
    stage = {"network": {"model": model, "precision": precision or "fp32"}}
    if name == "jpegs":
        yield from _jpegs(stage, folder, seconds, repeats)
    else:
        yield from _resident(network, family, stage, seconds, repeats)


def _resident(network: str, family: Family, stage: dict, seconds: float, repeats: int) -> Iterator[Row]:
    import torch

    precision = stage["network"]["precision"]
    dtype = "float16" if precision == "fp16" else "float32"
    spec, batch = TensorSpec(dtype, (3, family.side, family.side)), family.batch
    images = np.random.default_rng(0).standard_normal((batch, *spec.shape), np.float32).astype(dtype)
    (ours, logits), profile = resident([stage], spec, images), kernel_profile([stage], spec, images, "gpu")
    net = _torch_network(network, precision)
    x = torch.from_numpy(images).cuda().to(memory_format=_layout(precision))
    torch._inductor.config.freezing = True
    for peer, model in (("eager", net), ("torch.compile", torch.compile(net))):
        theirs, result = _as_cuda_graph(model, x)
        require_close(peer, logits, result.float().cpu().numpy(), 1e-2 if precision == "fp16" else 1e-4)
        turns = [[batch * calls_a_second(call, seconds) for call in (ours, theirs)] for _ in range(repeats)]
        yield *_row(f"{network}, {precision}, against {peer}", turns), profile
    if precision == "fp32":
        portable, _ = resident([stage], spec, images, capability=(0, 0), uses_wgmma=False)
        turns = [[batch * calls_a_second(call, seconds) for call in (portable, theirs)] for _ in range(repeats)]
        yield _row(f"{network}, fp32 without tensor cores, against {peer}", turns)


def _jpegs(stage: dict, folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
    import torch
    from torchvision import datasets
    from torchvision.transforms import v2

    photos, pipeline = write_photos(folder), classifier(stage)
    executor = {"devices": "gpu:0", "pipeline": pipeline, "output": str(folder / "top.jsonl")}
    ours = timed_job(executor, str(photos), seconds, PHOTOS)

    # The workers hand over bytes, and the GPU normalises them.
    prepare = v2.Compose([v2.Resize(256), v2.CenterCrop(SIDE), v2.PILToTensor()])
    dataset, workers = datasets.ImageFolder(folder / "photos", prepare), usable_cores()
    repeated = torch.utils.data.ConcatDataset([dataset] * max(4, round(2 * seconds)))
    loader = torch.utils.data.DataLoader(
        repeated, _BATCH, num_workers=workers, pin_memory=True, persistent_workers=True
    )
    net, (mean, std) = (
        _torch_network("resnet50", "fp16"),
        torch.tensor([MEAN, STD], device="cuda")[..., None, None] * 255,
    )

    gc.freeze()  # A forked worker that collected another row's GPU objects would crash.

    def theirs() -> tuple[float, list]:
        began, tops = time.perf_counter(), []
        for batch, _ in loader:
            x = ((batch.cuda(non_blocking=True) - mean) / std).to(torch.half, memory_format=torch.channels_last)
            tops += net(x).topk(5).values.tolist()
        return len(repeated) / (time.perf_counter() - began), tops

    scores = [
        [each["score"] for each in json.loads(line)["top"]] for line in (folder / "top.jsonl").read_text().splitlines()
    ]
    require_close("jpegs", np.array(scores[:PHOTOS]), np.array(theirs()[1][:PHOTOS]), 2e-2)
    turns = [[ours(), theirs()[0]] for _ in range(repeats)]
    yield _row("JPEGs to top-5, against a DataLoader", turns)


def _layout(precision: str) -> object:
    """Returns the PyTorch memory format that is faster at this precision."""
    import torch

    return torch.channels_last if precision == "fp16" else torch.contiguous_format


def _torch_network(network: str, precision: str) -> Callable:
    """Returns the network in PyTorch, with the ONNX model's weights."""
    import timm
    import torch
    import torch._inductor.config
    from torch.fx.experimental.optimization import fuse
    from torchvision.models import googlenet, resnet50

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    if network in FAMILIES:
        net = families.torch_network(network)
    else:
        makers = {
            "resnet50": resnet50,
            "googlenet": lambda: googlenet(aux_logits=False, init_weights=False),
            "mobilenetv2": lambda: timm.create_model("mobilenetv2_100"),
        }
        net = makers[network]().eval()
        for layer in net.modules():
            layer.eps = 1e-5  # As in the ONNX model.
        for name, tensor in net.state_dict().items():
            if tensor.ndim:
                tensor.copy_(torch.from_numpy(seeded(name, tuple(tensor.shape))))
    # timm's layers cannot all be traced. `torch.compile` folds them itself.
    net = fuse(net) if network in ("resnet50", "googlenet", "unet") else net
    return net.to("cuda", torch.half if precision == "fp16" else torch.float, memory_format=_layout(precision))


def _as_cuda_graph(model: Callable, x: object) -> tuple[Callable[[], None], object]:
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            model(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = model(x)

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    replay()
    return replay, result


def _row(name: str, turns: list[list[float]]) -> Row:
    ours, theirs, *ratios = compared(turns)
    return name, f"{ours:.0f}", f"{theirs:.0f}", *ratios
