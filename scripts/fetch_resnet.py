"""Fetches timm's ResNet from the Hugging Face Hub, and writes it as ONNX with ImageNet's labels.

Run it as `python -m scripts.fetch_resnet`. The weights are by Ross Wightman, under the Apache 2.0 licence.
"""

import argparse
import json
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from benchmarks.architectures import resnet

MODELS = Path(__file__).parent.parent / "models"


def fetch(depth: int, folder: Path, half: bool = False) -> Path:
    weights = load_file(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))
    labels = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "imagenet.txt").write_text("".join(f"{labels[str(index)]}\n" for index in range(len(labels))), "utf-8")
    onnx.save(resnet(depth, lambda name, _: weights[name], half), path := folder / f"resnet{depth}.onnx")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.fetch_resnet", description=__doc__)
    parser.add_argument("depth", type=int, choices=(18, 50), nargs="?", default=18)
    parser.add_argument("--half", action="store_true", help="stores the filters as float16")
    parser.add_argument("--folder", type=Path, default=MODELS)
    args = parser.parse_args()
    print(f"wrote {fetch(args.depth, args.folder, args.half)}")


if __name__ == "__main__":
    main()
