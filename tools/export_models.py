"""Writes the benchmark's exported models: NAME.onnx, and its inputs as NAME.npz.

It keeps those that the folder has already.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers import onnx_model

import torch_networks
from netkiln.support import Array
from quantizing import quantize_statically
from torch_networks import Network, settle_batch_norms

Feeds: TypeAlias = dict[str, Array]
Writer: TypeAlias = Callable[[Path], Feeds]

_PAST_TOKENS = 127


def _noise(*shapes: tuple[int, ...]) -> Feeds:
    return {f"input{n}": torch.randn(shape).numpy() for n, shape in enumerate(shapes)}


def _export(network: Network, feeds: Feeds, path: Path, *, traces: bool) -> Feeds:
    """PyTorch has two exporters, and files from both are in use."""
    inputs = tuple(map(torch.tensor, feeds.values()))
    options = {"dynamo": not traces, "opset_version": 18, "external_data": False, "verbose": False}
    torch.onnx.export(network.eval(), inputs, path, input_names=list(feeds), **options)
    return feeds


def _seeded(make: Callable[[], Network], *shapes: tuple[int, ...]) -> Writer:
    def write(path: Path) -> Feeds:
        network, feeds = make(), _noise(*shapes)
        network.eval()(*map(torch.tensor, feeds.values()))  # which makes the layers
        batches = (torch.randn(4 if len(shape) == 4 else shape[0], *shape[1:]) for shape in shapes)
        settle_batch_norms(network, batches)
        return _export(network, feeds, path, traces=True)

    return write


def _own(function: Callable[..., Any], *shapes: tuple[int, ...], **options: int) -> Writer:
    return _seeded(lambda: Network(partial(function, **options)), *shapes)


def _torchvision(name: str, side: int = 224, **options: Any) -> Writer:
    def make() -> Network:
        model = torchvision.models.get_model(name, **options)
        return Network(lambda _, x: model(x), model)

    return _seeded(make, (1, 3, side, side))


def _pretrained(kind: str, name: str, shape: tuple[int, ...], part: str = "") -> Writer:
    def write(path: Path) -> Feeds:
        model = getattr(transformers, kind).from_pretrained(name).get_submodule(part)
        network = Network(lambda _, x: model(x).to_tuple()[:2], model)
        return _export(network, _noise(shape), path, traces=len(shape) == 2)

    return write


def _decoding_step(name: str, path: Path) -> Feeds:
    """One token, with the keys and values of earlier ones as inputs and outputs."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def flat(cache: Any) -> list[torch.Tensor]:
        return [x for layer in cache.layers for x in (layer.keys, layer.values)]

    def step(_: Network, token: torch.Tensor, *past: torch.Tensor) -> list[torch.Tensor]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        return [model(token, past_key_values=cache).logits, *flat(cache)]

    tokens = torch.randint(model.config.vocab_size, (1, _PAST_TOKENS + 1))
    given = tokens[:, -1:], *flat(model(tokens[:, :-1]).past_key_values)
    feeds = {f"input{n}": x.contiguous().numpy() for n, x in enumerate(given)}
    return _export(Network(step, model), feeds, path, traces=False)


def _minilm(path: Path) -> Feeds:
    path.write_bytes(
        Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes()
    )
    ids = torch.randint(30_000, (1, 128)).numpy()
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def _vocoder(path: Path) -> Feeds:
    """The last part of a Piper voice, which turns 100 frames into sound."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model = onnx.load(hf_hub_download("rhasspy/piper-voices", voice))
    first, *_, last = (node for node in model.graph.node if node.name.startswith("/dec/"))
    ends = {first.input[0]: (1, 192, 100), last.output[0]: (1, 1, None)}
    for name, shape in ends.items():
        described = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        model.graph.value_info.append(described)
    onnx.save(onnx.utils.Extractor(model).extract_model(first.input[:1], last.output), path)
    return {first.input[0]: torch.randn(ends[first.input[0]]).numpy()}


def _in_float16(original: str, path: Path) -> Feeds:
    feeds = MODELS[original](path)
    model = onnx_model.OnnxModel(onnx.load(path))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(path))
    return feeds


def _in_dynamic_int8(original: str, path: Path) -> Feeds:
    feeds = MODELS[original](path)
    quantization.quantize_dynamic(onnx.load(path), path)
    return feeds


def _in_int8(original: str, path: Path) -> Feeds:
    """What follows the last convolution stays in floats."""
    feeds = MODELS[original](path)
    nodes = list(onnx.load(path).graph.node)
    end = max(at for at, node in enumerate(nodes) if node.op_type == "Conv")
    quantize_statically(path, path, [feeds], leaving=[node.name for node in nodes[end + 1 :]])
    return feeds


MODELS: dict[str, Writer] = {
    "efficientnet_b0": _torchvision("efficientnet_b0"),
    "mobilenet_v3_large": _torchvision("mobilenet_v3_large"),
    "convnext_tiny": _torchvision("convnext_tiny", layer_scale=0.5),
    "swin_t": _torchvision("swin_t"),
    "lraspp": _torchvision("lraspp_mobilenet_v3_large", 520, weights_backbone=None),
    "dinov2_small": _pretrained("AutoModel", "facebook/dinov2-small", (1, 3, 224, 224)),
    "detr": _pretrained("DetrForObjectDetection", "facebook/detr-resnet-50", (1, 3, 480, 640)),
    "unet": _own(torch_networks.unet, (1, 3, 256, 256), base=32),
    "unet_fp16": partial(_in_float16, "unet"),
    "unet_camera": _own(torch_networks.unet, (1, 3, 720, 1280), base=8),
    "espcn": _own(torch_networks.espcn, (1, 1, 360, 640)),
    "yolo": _own(torch_networks.yolo, (1, 3, 640, 640)),
    "yolo_int8": partial(_in_int8, "yolo"),
    "minilm": _minilm,
    "minilm_fp16": partial(_in_float16, "minilm"),
    "minilm_dynamic_int8": partial(_in_dynamic_int8, "minilm"),
    "distilgpt2_step": partial(_decoding_step, "distilbert/distilgpt2"),
    "smollm2_step": partial(_decoding_step, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "whisper_encoder": _pretrained("AutoModel", "openai/whisper-tiny", (1, 80, 3000), "encoder"),
    "wav2vec2": _pretrained("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", (1, 48_000)),
    "piper_vocoder": _vocoder,
    "bilstm": _own(torch_networks.bilstm, (200, 1, 80)),
    "gru_stream": _own(torch_networks.gru_step, (1, 1, 64), (2, 1, 128)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    for name, write in MODELS.items():
        if not (inputs := folder / f"{name}.npz").exists():
            print(f"exporting {name}", flush=True)
            torch.manual_seed(0)
            np.savez(inputs, allow_pickle=False, **write(inputs.with_suffix(".onnx")))


if __name__ == "__main__":
    main()
