"""The shipped models. Each file's header holds the command that made it; `lacnf info` lists them."""

from pathlib import Path

from lacnf_fast.errors import one_of

DIRECTORY = Path(__file__).parent


def names() -> list[str]:
    return sorted(file.stem for file in DIRECTORY.glob("*.safetensors"))


def path(name: str) -> Path:
    return DIRECTORY / f"{one_of('a shipped model', name, names())}.safetensors"
