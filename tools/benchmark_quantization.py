"""Quantizes pretrained models to int8, beside ONNX Runtime's quantizer on the same samples.

Errors are on other samples than those, as a share of the float output's standard deviation.
Each peer is timed on the model that its own quantizer makes.
"""

import argparse
import logging
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import nncf
import numpy as np
import onnxruntime
import openvino
import skimage
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

import netkiln
from netkiln.support import Array
from peers import race
from quantizing import quantize_statically

CLASSIFIERS = (
    "resnet18.a1_in1k",
    "resnet50.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_large_100.ra_in1k",
)
PHOTOGRAPHS = "astronaut chelsea coffee hubble_deep_field immunohistochemistry retina rocket"
SAMPLES, UNSEEN = 100, 100
SIDE, MEAN, DEVIATION = 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LEAST_COSINE = 0.99


def crops() -> Iterator[dict[str, Array]]:
    random = np.random.default_rng(0)
    photographs = [getattr(skimage.data, name)() for name in PHOTOGRAPHS.split()]
    for number in range(SAMPLES + UNSEEN):
        photograph = photographs[number % len(photographs)]
        side = int(min(photograph.shape[:2]) * random.uniform(0.4, 1))
        top, left = (random.integers(extent - side + 1) for extent in photograph.shape[:2])
        crop = skimage.transform.resize(
            photograph[top : top + side, left : left + side], (SIDE, SIDE)
        )
        yield {"x": ((crop - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype("f", order="C")}


def classifier(name: str, feeds: list[dict[str, Array]], folder: Path, seconds: float) -> bool:
    """Whether netkiln is the closer."""
    floats, theirs, ours = (folder / file for file in ("f32.onnx", "int8.onnx", "int8.vmfb"))
    samples, unseen = feeds[:SAMPLES], feeds[SAMPLES:]
    module, example = timm.create_model(name, pretrained=True).eval(), torch.tensor(feeds[0]["x"])
    torch.onnx.export(module, example, floats, input_names=["x"], output_names=["y"], dynamo=False)
    quantize_statically(floats, theirs, samples)
    openvinos, dataset = folder / "int8.xml", nncf.Dataset(samples)
    openvino.save_model(nncf.quantize(openvino.Core().read_model(floats), dataset), openvinos)
    start = time.perf_counter()
    quantized = netkiln.load(floats).quantize(samples)
    quantized.compile().save(ours)
    taken, size = time.perf_counter() - start, ours.stat().st_size / 1e6
    print(f"{name}: {taken:.0f} s, {size:.1f} MB, {str(quantized.quantization).splitlines()[0]}")
    sessions, session = map(onnxruntime.InferenceSession, (floats, theirs)), netkiln.Session(ours)
    expected, peer = (np.stack([each.run(None, x)[0] for x in unseen]) for each in sessions)
    errors = []
    for who, y in (
        ("netkiln", np.stack([session.run(x)["y"] for x in unseen])),
        ("ONNX Runtime", peer),
    ):
        errors.append(np.sqrt(np.mean((y - expected) ** 2)) / expected.std())
        agreement = np.mean(y.argmax(-1) == expected.argmax(-1))
        print(f"  {who}: error {errors[-1]:.3f}, the same top class in {agreement:.0%}")
    race(ours, theirs.read_bytes(), feeds[0], [1, 2], seconds, openvinos)
    return bool(errors[0] < errors[1])


def minilm() -> bool:
    """On sentences of Python's reference manual. An embedding is the mean of its tokens'."""
    found = {s for text in topics.values() for s in re.findall(r"[A-Z][^.]{40,400}\.", text)}
    sentences = np.random.default_rng(0).permutation(sorted(found))[: SAMPLES + UNSEEN]
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    feeds = [dict(tokenizer(str(sentence), return_tensors="np")) for sentence in sentences]
    model = netkiln.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    quantized, embeddings = model.quantize(feeds[:SAMPLES]), []
    for session in (netkiln.Session(each.compile()) for each in (model, quantized)):
        means = np.vstack([session.run(x)["last_hidden_state"].mean(1) for x in feeds[SAMPLES:]])
        embeddings.append(means / np.linalg.norm(means, axis=1, keepdims=True))
    cosines = np.einsum("ij,ij->i", *embeddings)
    print(f"MiniLM: {str(quantized.quantization).splitlines()[0]}")
    print(
        f"  cosine with the float embedding: mean {cosines.mean():.4f}, least {cosines.min():.4f}"
    )
    return bool(cosines.min() >= LEAST_COSINE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of timing, per row")
    seconds, feeds = parser.parse_args().seconds, list(crops())
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as folder:
        passed = [minilm(), *(classifier(x, feeds, Path(folder), seconds) for x in CLASSIFIERS)]
    if not all(passed):
        sys.exit("a model is less accurate than it should be")


if __name__ == "__main__":
    main()
