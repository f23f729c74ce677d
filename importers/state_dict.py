"""Reads a PyTorch state_dict from a file."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors.numpy

from netkiln.support import Array, NetkilnError, concerning, require
from netkiln.support.arrays import check_unpacked_size, read_arrays
from netkiln.support.files import accessing, refuse_lfs_pointer

_HOW_TO_SAVE = "safetensors.torch.save_file(model.state_dict(), 'weights.safetensors')"


def read_state_dict(path: Path) -> dict[str, Array]:
    """bfloat16 widens to float32, which holds it exactly."""
    refuse_lfs_pointer(path)
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise NetkilnError(f"the weights must be a {', '.join(_READERS)} file, not {path}")
    return {
        key: array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array
        for key, array in reader(path).items()
    }


def _read_safetensors(path: Path) -> dict[str, Array]:
    try:
        with accessing(path, "read"):
            return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise NetkilnError(f"{path} is cut short, or is no usable .safetensors: {error}") from error


def _read_npz(path: Path) -> dict[str, Array]:
    arrays = read_arrays(path)
    if not isinstance(arrays, dict):
        raise NetkilnError(f"{path} is one array, not a state_dict")
    return arrays


def _read_checkpoint(path: Path) -> dict[str, Array]:
    try:
        import torch
    except ImportError as error:
        raise NetkilnError(
            f"reading {path} needs PyTorch; install torch, or save the weights with {_HOW_TO_SAVE}"
        ) from error

    def holds_tensors(item: Any) -> bool:
        return bool(isinstance(item, Mapping) and item and all(map(torch.is_tensor, item.values())))

    with concerning(path):
        require(not is_torchscript(path), f"this is TorchScript; save weights with {_HOW_TO_SAVE}")
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
            raise NetkilnError(
                "it is damaged, or holds more than tensors, and loading that could run its code; "
                f"save the weights with {_HOW_TO_SAVE}"
            ) from error
        # A training checkpoint has the state_dict beside the optimizer's state.
        places = [saved, *(saved.values() if isinstance(saved, Mapping) else ())]
        found = list(filter(holds_tensors, places))
        require(len(found) == 1, f"it holds {len(found)} state_dicts; save one with {_HOW_TO_SAVE}")
        try:
            return {
                str(key): (t.float() if t.dtype == torch.bfloat16 else t).numpy(force=True)
                for key, t in found[0].items()
            }
        except TypeError as error:
            raise NetkilnError(f"a tensor in it is not plain numbers: {error}") from error


def is_state_dict(path: Path) -> bool:
    """By its name, unless it is an archive with a graph."""
    is_named = path.is_file() and path.suffix.lower() in _READERS
    return is_named and not (is_torchscript(path) or is_exported(path))


def is_torchscript(path: Path) -> bool:
    return _has_member(path, "constants.pkl")


def is_exported(path: Path) -> bool:
    return _has_member(path, "archive_format")


def _has_member(path: Path, member: str) -> bool:
    try:
        with accessing(path, "read"), zipfile.ZipFile(path) as archive:
            with concerning(path):
                check_unpacked_size(archive)
            return any(name.endswith(f"/{member}") for name in archive.namelist())
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        return False


_READERS = {
    ".safetensors": _read_safetensors,
    ".npz": _read_npz,
    **dict.fromkeys((".pt", ".pth", ".bin", ".ckpt"), _read_checkpoint),
}
