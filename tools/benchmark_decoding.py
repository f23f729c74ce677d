"""Times SmolLM2 with 4-bit weights against llama.cpp's Q4_0, and measures the memory of decoding.

It needs `smollm2.onnx` from examples/generate/export.py, and llama.cpp's programs on the PATH.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gguf
import transformers

import netkiln

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, TURNS = 128, 5

# In a process of its own, so that its peak is that of Python, the runtime and the model alone.
_DECODE = f"""
import re, sys, netkiln
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before, session = peak(), netkiln.Session(sys.argv[1])
token = 1
for _ in range({TOKENS}): token = int(session.run({{"ids": [[token]]}})["logits"].argmax())
print(before, peak())
"""


def write_gguf(path: Path) -> None:
    """It is only timed, so it has no tokenizer, and its heads' features are not reordered."""
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weights in model.named_parameters():
        writer.add_tensor(str(names.get_name(name, [".weight"])), weights.numpy(force=True))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def theirs(model: Path, threads: int) -> list[float]:
    """Tokens a second: of a prompt, and one at a time."""
    counts = "-p", str(TOKENS), "-n", str(TOKENS), "-r", "1", "-t", str(threads)
    report = _output("llama-bench", "-m", model, *counts, "-o", "json")
    return [row["avg_ts"] for row in json.loads(report)]


def ours(session: netkiln.Session) -> list[float]:
    rates = []
    for runs in [range(TOKENS)], ([token] for token in range(TOKENS)):
        session.reset()
        start = time.perf_counter()
        for ids in runs:
            session.run({"ids": [list(ids)]})
        rates.append(TOKENS / (time.perf_counter() - start))
    return rates


def _output(*command: str | os.PathLike[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("onnx", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        artifact, floats, codes = (Path(folder, x) for x in ("q4.vmfb", "f32.gguf", "q4.gguf"))
        model = netkiln.load(given.onnx, state={"past.*": "present.*"}, sizes={"past": 2048})
        model.quantize(weights=4).compile().save(artifact)
        write_gguf(floats)
        _output("llama-quantize", floats, codes, "Q4_0")
        size, their_size = (file.stat().st_size / 1e6 for file in (artifact, codes))
        before, peak = (
            int(n) / 1e6 for n in _output(sys.executable, "-c", _DECODE, artifact).split()
        )
        print(f"artifact {size:.1f} MB, and llama.cpp's file {their_size:.1f} MB")
        print(
            f"peak memory {peak:.0f} MB ({peak / size:.2f} times), {before:.0f} MB before loading"
        )
        for threads in 1, 2:
            session = netkiln.Session(artifact, threads=threads)
            turns = [[*ours(session), *theirs(codes, threads)] for _ in range(TURNS)]
            rates = [f"{statistics.median(column):.0f}" for column in zip(*turns, strict=True)]
            print(
                f"{threads} thread(s), tokens a second: netkiln {rates[1]} (prompt {rates[0]}), "
                f"llama.cpp {rates[3]} (prompt {rates[2]})"
            )


if __name__ == "__main__":
    main()
