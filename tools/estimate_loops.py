"""Estimates with llvm-mca how near to an Arm core's peak each kernel's inner loop comes.

The peak is what llvm-mca gives for the loop's multiplying instruction alone. Its model assumes that
every load hits the first-level cache, so the figures are upper bounds and no measurements.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import netkiln
from netkiln.pipelines import Precision

MCA, OBJDUMP = "llvm-mca-22", "llvm-objdump-22"
# By target, the core whose schedule llvm-mca follows. LLVM describes the Cortex-A76 by the
# schedule of the A57, which has half its vector width. The Neoverse N1 has the A76's pipelines.
CORES = {
    "raspberry-pi-4": "cortex-a72",
    "raspberry-pi-5": "neoverse-n1",
    "graviton3": "neoverse-v1",
    "graviton4": "neoverse-v2",
}
_PRODUCTS = re.compile(r"(fmla|fmlal|bfdot|bfmmla|sdot|smmla|smlal2?|smull2?)\tv")
_ITERATIONS = 200


class Layer(NamedTuple):
    node: str
    input: tuple[int, ...]
    weights: tuple[int, ...]
    numbers: str = "f32"

    def compiled(self, target: str) -> netkiln.Artifact:
        random = np.random.default_rng(0)
        graph = f"g (float{list(self.input)} x) => (float[] y) {{ y = {self.node}(x, w) }}"
        proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
        weights = random.standard_normal(self.weights, np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        model = netkiln.load(proto)
        if self.numbers == "int8":
            samples = random.standard_normal((5, *self.input), np.float32)
            model = model.quantize(list(samples), tolerance=0.02)
        halves: dict[str, Precision] = {"f16": "f16", "bf16": "bf16"}
        return model.compile(target, precision=halves.get(self.numbers, "f32"))


_MATMUL = Layer("MatMul", (128, 384), (384, 1536))
_STRIDED = Layer("Conv<strides=[2,2], pads=[1,1,1,1]>", (1, 128, 56, 56), (128, 128, 3, 3))
_STEM = Layer("Conv<strides=[2,2], pads=[3,3,3,3]>", (1, 3, 224, 224), (64, 3, 7, 7))
LAYERS = {
    "matmul": _MATMUL,
    "convolution": _STRIDED,
    "Winograd": Layer("Conv<pads=[1,1,1,1]>", (1, 128, 28, 28), (128, 128, 3, 3)),
    "first convolution": _STEM,
    "depthwise": Layer("Conv<group=144, pads=[1,1,1,1]>", (1, 144, 56, 56), (144, 1, 3, 3)),
    "int8 matmul": _MATMUL._replace(numbers="int8"),
    "int8 convolution": _STRIDED._replace(numbers="int8"),
    "int8 first convolution": _STEM._replace(numbers="int8"),
    "float16 matmul": _MATMUL._replace(numbers="f16"),
    "bfloat16 matmul": _MATMUL._replace(numbers="bf16"),
}


class Estimate(NamedTuple):
    instruction: str
    share_of_peak: float
    loop: list[str]


def estimate(artifact: netkiln.Artifact, core: str) -> Estimate:
    """Of the innermost loop that has the most multiplications."""
    loop = max(_innermost_loops(artifact), key=lambda loop: len(_products(loop)))
    products = _products(loop)
    instruction = Counter(line.split()[0] for line in products).most_common(1)[0][0]
    independent = [re.sub(r"v\d+", f"v{n % 32}", x, count=1) for n, x in enumerate(products * 32)]
    alone = _cycles([re.sub(r", v\d+", ", v0", x) for x in independent if "\tv0." not in x], core)
    return Estimate(instruction, alone * len(products) / (_cycles(loop, core) * len(loop)), loop)


def _products(loop: list[str]) -> list[str]:
    return [line for line in loop if _PRODUCTS.match(line)]


def _innermost_loops(artifact: netkiln.Artifact) -> Iterator[list[str]]:
    """Each is a run of instructions whose only branch is the last, and leads back to the first."""
    with tempfile.TemporaryDirectory() as folder:
        artifact.save(path := Path(folder, "code"))
        contents = path.read_bytes()
        path.write_bytes(contents[contents.index(b"\x7fELF") :])
        listing = _output_of([OBJDUMP, "-d", "--no-show-raw-insn", "--mattr=+all", str(path)])
    block: dict[int, str] = {}
    for address, text in re.findall(r"^ *([0-9a-f]+): +\t(.*?) *(?://.*|<.*)?$", listing, re.M):
        block[int(address, 16)] = text
        if branch := re.match(r"((?:b|b\.\w+|[ct]bn?z)\t.*)0x([0-9a-f]+)", text):
            if (start := int(branch[2], 16)) in block:
                yield [*[x for at, x in block.items() if at >= start][:-1], f"{branch[1]}."]
            block = {}


def _cycles(instructions: list[str], core: str) -> float:
    """For one instruction, on average, when they run in a loop."""
    options = "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={_ITERATIONS}", "-json"
    report = json.loads(_output_of([MCA, *options], "\n".join(instructions)))
    summary = report["CodeRegions"][0]["SummaryView"]
    return float(summary["TotalCycles"] / summary["Instructions"])


def _output_of(command: list[str], given: str = "") -> str:
    return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", choices=CORES)
    parser.add_argument("--layer", action="append", choices=LAYERS)
    parser.add_argument("--show", action="store_true", help="print each loop")
    asked = parser.parse_args()
    targets = asked.target or list(CORES)
    print("| Layer |", " | ".join(f"`{target}`" for target in targets), "|")
    for name in asked.layer or LAYERS:
        found = [estimate(LAYERS[name].compiled(target), CORES[target]) for target in targets]
        cells = (f"{each.share_of_peak:.0%} of `{each.instruction}`" for each in found)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
        for each in found if asked.show else ():
            print(*each.loop, "", sep="\n")


if __name__ == "__main__":
    main()
