"""Whatever users pass as `model`, as a flow."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import nn

from lacnf_fast import pretrained
from lacnf_fast.errors import InputError
from lacnf_fast.flows.author import from_state_dict, read_checkpoint
from lacnf_fast.flows.base import Flow
from lacnf_fast.storage.models import load_model, model_info

TORCH_SAVE, OLD_TORCH_SAVE = b"PK\x03\x04", b"\x80\x02\x8a\x0a"  # how such files begin


def as_flow(model: Any) -> tuple[str, Flow]:
    """A label for records, and the flow. A `Flow` comes back itself; anything else is read into a new one."""
    match model:
        case Flow():
            return type(model).__name__, model
        case nn.Module():
            return type(model).__name__, from_state_dict(model.state_dict(), f"the {type(model).__name__} module")
        case Mapping():
            return "state dict", from_state_dict(model)
        case str() if model in pretrained.names():
            return model, load_model(pretrained.path(model))
        case str() | os.PathLike():
            return os.fspath(model), _read(Path(model).expanduser())
    raise InputError(f"model must be a name, a path, a module or a state dict, not {type(model).__name__}")


def info_of(model: Any) -> dict[str, Any]:
    """The header of a model that is one of our files; else nothing."""
    if isinstance(model, str | os.PathLike):
        with suppress(InputError):
            return model_info(pretrained.path(str(model)) if model in pretrained.names() else Path(model).expanduser())
    return {}


def _read(path: Path) -> Flow:
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except FileNotFoundError:
        shipped = ", ".join(pretrained.names())
        raise InputError(f"model {str(path)!r} is neither a file nor a shipped model ({shipped})") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if start == OLD_TORCH_SAVE:
        raise InputError(f"{path} has the format of PyTorch before 1.6, which cannot be read safely; save it again")
    return read_checkpoint(path) if start == TORCH_SAVE else load_model(path)
