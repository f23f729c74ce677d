"""Reports each kernel of a CUDA artifact: its registers, spills and inner loop. Needs no GPU."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def modules_of(vmfb: bytes) -> list[str]:
    return [text.decode() for text in re.findall(rb"\.version \d[^\0]*", vmfb)]


def kernels_of(vmfb: bytes) -> dict[str, str]:
    entries = (entry for text in modules_of(vmfb) for entry in text.split(".entry ")[1:])
    return {entry.partition("(")[0]: entry for entry in entries}


def inner_loop(ptx: str) -> list[str]:
    """The opcodes of the innermost loop with the most arithmetic."""
    loops: dict[int, int] = {}
    for branch in re.finditer(r"bra(?:\.uni)?\s+(\$\w+);", ptx):
        if (start := ptx.find(f"{branch[1]}:")) < branch.start():
            loops[start] = branch.end()
    innermost = (
        ptx[a:b] for a, b in loops.items() if not any(a < c and d < b for c, d in loops.items())
    )
    bodies = [
        re.findall(r"^\s+(?:@!?%\w+\s+)?([a-z]\w*).*;$", body, re.MULTILINE) for body in innermost
    ]
    return max(bodies, key=lambda body: (body.count("fma"), len(body)), default=[])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact", type=Path)
    parser.add_argument("--arch", default="sm_90", help="for which ptxas assembles")
    given = parser.parse_args()
    vmfb, log = given.artifact.read_bytes(), ""
    with tempfile.TemporaryDirectory() as folder:
        for text in modules_of(vmfb):
            Path(folder, "kernels.ptx").write_text(text, "ascii")
            command = ["ptxas", "-v", f"-arch={given.arch}", "kernels.ptx"]
            log += subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT, text=True)
    pattern = r"properties for (\w+)\n.*?(\d+) bytes spill stores.*\n.*Used (\d+) registers"
    rows, kernels = re.findall(pattern, log), kernels_of(vmfb)
    for name, spilled, registers in sorted(rows):
        body = inner_loop(kernels[name])
        share = (
            f", {body.count('fma') / len(body):.0%} fma in a loop of {len(body)}" if body else ""
        )
        print(f"{name}: {registers} registers, {spilled} bytes spilled{share}")
    sys.exit(any(int(spilled) for _, spilled, _ in rows))


if __name__ == "__main__":
    main()
