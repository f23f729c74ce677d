"""Compiles the GPU benchmark's networks, for a pack to carry."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import torch

import netkiln
from gpu_networks import BATCHES, NETWORKS, build_network, feeds_for
from netkiln.pipelines import Precision, Target


def compile_networks(folder: Path, targets: Sequence[str]) -> None:
    """Writes NETWORK/TARGET PRECISION.vmfb, each for all the batches."""
    for name in NETWORKS:
        (folder / name).mkdir(parents=True)
        exported, feeds = folder / f"{name}.onnx", feeds_for(name, BATCHES[-1])
        torch.onnx.export(
            build_network(name),
            tuple(map(torch.from_numpy, feeds.values())),
            exported,
            input_names=list(feeds),
            dynamic_shapes=[{0: "batch"}] * len(feeds),
            external_data=False,
            verbose=False,
        )
        model = netkiln.load(exported, inputs=[feeds_for(name, batch) for batch in BATCHES])
        for target, precision in itertools.product(map(Target.named, targets), get_args(Precision)):
            if precision == "f32" or (target.gpu and target.gpu.has_tensor_cores):
                artifact = model.compile(target.name, precision=precision)
                artifact.save(folder / name / f"{target.name} {precision}.vmfb")
        exported.unlink()
