"""Builds the wheel from a copy of the sources."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT

PIP = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
WITHOUT_CHECKOUT = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
SOURCES = "pyproject.toml", "README.md", "LICENSE", "python", "dialect", "importers", "pipelines"


def build_wheel(folder):
    shutil.copytree(
        ROOT,
        folder / "source",
        symlinks=True,
        ignore=lambda at, names: set(names) - set(SOURCES) if Path(at) == ROOT else (),
    )
    build = "wheel", "--no-deps", "--no-build-isolation", "--no-index", folder / "source"
    subprocess.run([*PIP, *build], cwd=folder, check=True)
    return next(folder.glob("*.whl"))
