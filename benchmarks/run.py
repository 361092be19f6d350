"""Time oodis-metrics beside its peers, and print the tables of docs/performance.md."""

import argparse
import importlib
import platform
from importlib import metadata

import torch

SECTIONS = {
    "masks": "against_peers",
    "other_peers": "against_peers",
    "forms": "against_peers",
    "rle": "against_peers",
    "boxes": "against_peers",
    "growth": "scaling",
    "scratch": "scaling",
    "interfaces": "interfaces",
    "diagnosis": "interfaces",
    "results": "results",
    "files": "files",
    "score_maps": "score_maps",
    "score_map_memory": "score_maps",
    "pixel_error": "score_maps",
    "instances": "score_maps",
}
PACKAGES = ("torch", "numpy", "numba", "torchmetrics", "hotcoco", "vernier", "pycocotools", "faster-coco-eval")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--device", default="cpu", help="where the input tensors lie")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(unknown)}")

    versions = {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}
    hardware = platform.machine() if args.device == "cpu" else torch.cuda.get_device_name(args.device)
    print(f"{hardware}, {torch.get_num_threads()} threads, Python {platform.python_version()}")
    print(", ".join(f"{name} {versions[name]}" for name in PACKAGES if name in versions))
    for section in args.sections or SECTIONS:
        getattr(importlib.import_module(SECTIONS[section]), section)(args.device)


if __name__ == "__main__":
    main()
