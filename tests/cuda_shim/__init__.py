"""Runs the CUDA back ends on the host: csrc/cuda is built against cuda_runtime.h of this folder."""

import ctypes
import re
import subprocess
import sysconfig
from importlib.util import module_from_spec, spec_from_file_location
from itertools import count, takewhile
from pathlib import Path

import pybind11
import torch

from lacnf_fast.kernels.launch import Launch

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "csrc"
DEVICE, STREAM = 3, 0x5EED
POINTED_TO = {"*fp32": torch.float32, "*fp64": torch.float64}

Listener = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))


def build(folder):
    """The module lacnf_fast._cuda, as one translation unit."""
    source, library = folder / "all.cpp", folder / "_cuda.so"
    source.write_text("".join(f'#include "{path}"\n' for path in sorted(SOURCES.glob("cuda/*.c*"))))
    includes = [f"-I{path}" for path in (HERE, SOURCES, pybind11.get_include(), sysconfig.get_path("include"))]
    subprocess.run(["c++", "-std=c++20", "-shared", "-fPIC", "-w", *includes, source, "-o", library], check=True)
    spec = spec_from_file_location("_cuda", library)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Runtime:
    """Hears every call to the runtime. It reads a Triton launch as a driver would, and interprets what it read."""

    def __init__(self, module):
        self.compiled, self.loaded, self.granted = {}, {}, {}
        self.launched, self.faults = [], []
        self._listener = Listener(self._hear)
        slot = ctypes.c_void_p.in_dll(ctypes.CDLL(module.__file__), "shim_listener")
        slot.value = ctypes.cast(self._listener, ctypes.c_void_p).value

    def _hear(self, call, words):
        try:
            getattr(self, call.decode())(*words[:6])
        except Exception as fault:
            self.faults.append(fault)
            return 1
        return 0

    def select(self, device, *_):
        assert device == DEVICE

    def queue(self, stream, *_):
        assert stream == STREAM

    def load(self, image, name, *_):
        _, compiled = self.loaded[image] = self.compiled[ctypes.string_at(name).decode()]
        assert ctypes.string_at(image, len(compiled.asm["cubin"])) == compiled.asm["cubin"]

    def grant(self, kernel, attribute, size, device, *_):
        self.select(device)
        self.granted[kernel] = size

    def launch(self, kernel, programs, threads, addresses, shared, stream):
        self.queue(stream)
        source, compiled = self.loaded[kernel]
        entry = re.search(r"\.entry (\w+)\((.*?)\).*?\.reqntid (\d+)", compiled.asm["ptx"], re.DOTALL)
        assert threads == int(entry[3])
        assert shared == compiled.metadata.shared <= self.granted[kernel]

        declared = re.findall(r"\.param \.[ub](\d+)", entry[2])
        given = list(takewhile(bool, (ctypes.c_void_p.from_address(addresses + 8 * i).value for i in count())))
        assert len(given) == len(declared), f"{len(given)} arguments for {len(declared)} parameters"
        words = [
            int.from_bytes(ctypes.string_at(at, int(n) // 8), "little") for at, n in zip(given, declared, strict=True)
        ]
        types = [name for name in compiled.src.signature.values() if name != "constexpr"]
        assert declared == [*("32" if name == "i32" else "64" for name in types), "64", "64"]
        assert words[-2:] == [0, 0]

        t, *arguments = (_argument(word, name) for word, name in zip(words[:-2], types, strict=True))
        self.launched.append((entry[1], t))
        Launch(source.kernel, source.tiling, programs, tuple(arguments)).interpret(t)


def _argument(word, type_name):
    if type_name == "i32":
        return word
    assert word % 16 == 0, "the kernels are compiled for aligned pointers"
    return torch.frombuffer((ctypes.c_char * 8).from_address(word), dtype=POINTED_TO[type_name])
