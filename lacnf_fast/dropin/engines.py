"""The back ends of users' live modules, which last for as long as the weights stay as they are."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from lacnf_fast.backends.base import Backend
from lacnf_fast.backends.choose import make_backend
from lacnf_fast.flows.load import as_flow
from lacnf_fast.lattice import Lattice

KEPT_BACKENDS = 8  # of one module: a loop over the paper's seven lattices rebuilds none


class Snapshot:
    """Tells whether a module's parameters still have the values that they had, in far less time than one draw takes.

    It compares every value on every call, since PyTorch's version counters miss writes through `.data` or NumPy.
    Views of the parameters' memory are made once, and serve until a parameter is found to lie elsewhere.
    """

    def __init__(self, module: nn.Module) -> None:
        self._names, parameters = _walk(module)
        self._aliases = [parameter.detach() for parameter in parameters]
        self._addresses = [*map(Tensor.data_ptr, parameters)]
        spans = [_span(alias) for alias in self._aliases]
        self._same_values = _comparison_on_host(spans) if spans[0].is_cpu else _comparison_on_device(spans)

    def matches(self, module: nn.Module) -> bool:
        names, parameters = _walk(module)
        return (
            names == self._names
            and [*map(Tensor.data_ptr, parameters)] == self._addresses  # `share_memory` moves a storage's data
            and all(map(Tensor.is_set_to, parameters, self._aliases))
            and self._same_values()
        )


_known: WeakKeyDictionary[nn.Module, tuple[Snapshot, dict[object, Backend]]] = WeakKeyDictionary()


def backend_of(net: nn.Module, lattice: Lattice, device: torch.device) -> Backend:
    """The fastest one for the present weights, on PyTorch's number of threads."""
    snapshot, backends = _known.get(net, (None, {}))
    if snapshot is None or not snapshot.matches(net):
        snapshot, backends = Snapshot(net), {}
    device, threads = torch.empty(0, device=device).device, torch.get_num_threads()  # "cuda" gets its index
    if (backend := backends.get(key := (lattice, device, threads))) is None:
        backend = make_backend(as_flow(net)[1], lattice, device=device, threads=threads)
        _known[net] = snapshot, dict([*backends.items(), (key, backend)][-KEPT_BACKENDS:])
    return backend


def _walk(module: nn.Module) -> tuple[list[str], list[Tensor]]:
    """The names of all submodules and parameters, and the parameters. `named_parameters` takes as long as a draw."""
    modules, names, parameters = [module], list[str](), list[Tensor | None]()
    for each in modules:
        if each._modules:
            names += each._modules
            modules += [child for child in each._modules.values() if child is not None]
        names += each._parameters
        parameters += each._parameters.values()
    return names, [parameter for parameter in parameters if parameter is not None]


def _span(tensor: Tensor) -> Tensor:
    """A flat view of all the memory that a tensor reaches, whatever its strides."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided([reach + 1], [1])


def _comparison_on_host(spans: list[Tensor]) -> Callable[[], bool]:
    """By memcmp. PyTorch's comparison would leave its threads spinning on the cores that the engine needs next."""
    views = [span.view(torch.uint8).numpy().data for span in spans]
    copies = [*map(bytearray, views)]
    return lambda: copies == views


def _comparison_on_device(spans: list[Tensor]) -> Callable[[], bool]:
    """With one wait for the device."""
    copy = torch.cat(spans)
    return lambda: torch.equal(torch.cat(spans), copy)
