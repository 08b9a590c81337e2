"""Forwards every native call to an emulated Python, which needs NumPy alone. See native_check.py.

As a pytest plugin, this stands in for the extension modules. As a script, it serves the calls. Arrays travel as plain
bytes, since the two ends have different NumPy versions, and come back as the call has left them.
"""

import dataclasses
import os
import pickle
import shlex
import subprocess
import sys
import threading
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np


class Array(np.ndarray):
    def numpy(self):
        """Lets it stand for a tensor too."""
        return self


class Sender(pickle.Pickler):
    def __init__(self, file):
        super().__init__(file, protocol=4)
        self.arrays = []

    def persistent_id(self, value):
        if isinstance(value, np.ndarray) or hasattr(value, "data_ptr"):
            self.arrays.append(array := value if isinstance(value, np.ndarray) else value.numpy())
            return array.dtype.str, array.shape, array.tobytes()
        return (value.item(),) if isinstance(value, np.generic) else None

    def reducer_override(self, value):
        return (SimpleNamespace, (), vars(value)) if dataclasses.is_dataclass(value) else NotImplemented


class Receiver(pickle.Unpickler):
    def __init__(self, file):
        super().__init__(file)
        self.arrays = []

    def persistent_load(self, parts):
        if len(parts) == 1:
            return parts[0]
        self.arrays.append(np.frombuffer(bytearray(parts[2]), parts[0]).reshape(parts[1]).view(Array))
        return self.arrays[-1]


def send(file, message):
    (sender := Sender(file)).dump(message)
    file.flush()
    return sender.arrays


def serve():
    while sys.stdin.buffer.peek():
        module, name, args, kwargs = (receiver := Receiver(sys.stdin.buffer)).load()
        try:
            result = getattr(import_module(module), name)(*args, **kwargs)
        except Exception as error:
            result = error
        send(sys.stdout.buffer, (result, receiver.arrays))


def stand_in():
    command, lock = shlex.split(os.environ["LACNF_ARM_PYTHON"]), threading.Lock()
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def call(module, name, /, *args, **kwargs):
        with lock:
            ours = send(server.stdin, (module, name, args, kwargs))
            result, theirs = Receiver(server.stdout).load()
        for array, after in zip(ours, theirs, strict=True):
            if array.tobytes() != after.tobytes():
                array[...] = after
        if isinstance(result, Exception):
            raise result
        return result

    class Remote(ModuleType):
        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            return partial(call, self.__name__.removeprefix("lacnf_fast."), name)

    for built in Path.cwd().glob("_*.so"):
        sys.modules[f"lacnf_fast.{built.stem}"] = Remote(f"lacnf_fast.{built.stem}")


if __name__ == "__main__":
    serve()
else:
    stand_in()
