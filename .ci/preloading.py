"""Runs a script whose fork server has imported the compiler, which saves a second on each child."""

import multiprocessing
import runpy
import sys

FORMATS = "caffe2", "nnef", "flexflow", "onnx", "export", "torchscript"
MODULES = ["netkiln.api.model", *(f"netkiln.importers.{name}" for name in FORMATS)]

preload = multiprocessing.set_forkserver_preload
multiprocessing.set_forkserver_preload = lambda names: preload([*names, *MODULES])  # type: ignore[assignment]
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
