"""`.npy` and `.npz` files."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from netkiln.support.dtypes import BFLOAT16, Array
from netkiln.support.errors import NetkilnError, concerning, require
from netkiln.support.files import accessing, replacing
from netkiln.support.limits import MOST_UNPACKED_BYTES, check_limit, within_means


def read_arrays(path: Path) -> Array | dict[str, Array]:
    with accessing(path, "read"), path.open("rb") as file, concerning(path):
        try:
            with within_means():
                return _load_arrays(file)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise NetkilnError("this is not a whole .npy or .npz file of numbers") from error


def _load_arrays(file: BinaryIO) -> Array | dict[str, Array]:
    loaded = np.load(file)
    if isinstance(loaded, np.ndarray):
        return _typed(loaded)
    check_unpacked_size(loaded.zip)
    arrays = dict(loaded)
    require(all(isinstance(x, np.ndarray) for x in arrays.values()), "it holds more than arrays")
    return {name: _typed(array) for name, array in arrays.items()}


def _typed(array: Array) -> Array:
    """NumPy saves a bfloat16 as two opaque bytes."""
    return array.view(BFLOAT16) if array.dtype == np.dtype("V2") else array


def check_unpacked_size(archive: zipfile.ZipFile) -> None:
    unpacked = sum(member.file_size for member in archive.infolist())
    check_limit(unpacked, MOST_UNPACKED_BYTES, "bytes unpacked")


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    # np.savez takes names as keywords, and so cannot save an output called "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
