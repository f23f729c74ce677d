# ruff: noqa: F821 (lit provides `config`)
import os
import sys
from pathlib import Path

import lit.formats

here = Path(__file__).resolve().parent

config.name = "netkiln"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".nnef", ".onnxtxt", ".pbtxt", ".torchscript", ".test"]
config.test_source_root = str(here)
config.test_exec_root = str(here.parent / "build" / "lit")
config.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
config.substitutions.append(("FileCheck", "filecheck"))
