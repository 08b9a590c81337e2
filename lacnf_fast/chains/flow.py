"""The independence Metropolis–Hastings chain on a flow's proposals."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from lacnf_fast import _core, native
from lacnf_fast.backends.base import BATCH_SITES, Backend, Draws
from lacnf_fast.chains.base import Chain, Columns, Record
from lacnf_fast.chains.classical import Ensemble
from lacnf_fast.streams import Streams

PROBES = 256


def weighed(backend: Backend, fields: np.ndarray) -> Draws:
    """Float32 fields [n, *shape] that the back end did not draw, measured as if it had."""
    draws, phi = Draws.empty(backend.lattice, len(fields)), torch.from_numpy(fields)
    draws.fill(backend.lattice, phi, backend.log_prob(phi.to(backend.device)))
    return replace(draws, fields=fields)


def log_weights(backend: Backend, fields: np.ndarray) -> np.ndarray:
    return weighed(backend, fields).log_w(backend.lattice)


class FlowChain(Chain):
    """Step i accepts sample i of the back end with probability min(1, w′/w). It starts from a cluster sample."""

    method = "flow"
    chains = 1
    _rows: dict[str, np.ndarray]  # the present state's measurements
    _field: np.ndarray | None
    _log_w: float

    def __init__(self, backend: Backend, streams: Streams, threads: int) -> None:
        self.backend, self.lattice, self.streams, self.threads = backend, backend.lattice, streams, threads
        self._proposal_key, self._accept_key = streams.key("proposal"), streams.key("accept")
        self._read = backend.reader(self._proposal_key, 0)

    def columns(self, fields: bool) -> Columns:
        return super().columns(fields) | {"log_w": ((), np.float64)}

    def start(self) -> None:
        self._step, self._origin = 0, -1  # the state is proposal number `_origin`, or the starting field
        self._adopt(self._ensemble.draw(1))

    def expect(self, steps: int) -> None:
        self._read = self.backend.reader(self._proposal_key, self._step + steps)

    def advance(self, out: Record) -> None:
        log_w, accepted = out["log_w"][:, 0], out["accepted"][:, 0]
        rows: Record = {name: out[name][:, 0] for name in ("sums", "slices", "fields") if name in out}
        if not len(log_w):
            return
        before = self._present("fields" in rows)
        self._read(self._step, Draws(log_w, **rows))
        isa, coefficients = native.instruction_set(), self.lattice.coefficients
        last, self._log_w = _core.accept(
            isa, self._accept_key, self._step, coefficients, rows["sums"], log_w, accepted, self._log_w
        )
        for name, column in rows.items():
            _core.repeat_rejected(accepted, before[name].view(np.uint8), column.view(np.uint8))
        if last >= 0:
            self._move_to(self._step + last, rows, last)
        self._step += len(log_w)

    def state(self) -> dict[str, np.ndarray]:
        counters = np.array([self._step, self._origin])
        return {"counters": counters, "field": self._current_field().copy(), "log_w": np.array([self._log_w])}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Keeps the stored weight only if this back end draws the very same field; else it is this back end's."""
        self._step, self._origin = map(int, state["counters"])
        field = np.array(state["field"], np.float32)
        if self._origin >= 0 and np.array_equal((drawn := self._redraw()).fields, field):  # type: ignore[arg-type]
            self._settle(drawn, float(state["log_w"][0]))
        else:
            self._adopt(field)

    def probe(self) -> Record:
        """sums, slices and log_w, each [PROBES, 1, ...], of fields that follow p itself."""
        batch, parts = max(1, BATCH_SITES // self.lattice.sites), []
        for start in range(0, PROBES, batch):
            draws = weighed(self.backend, self._ensemble.draw(min(batch, PROBES - start)))
            parts.append({"sums": draws.sums, "slices": draws.slices, "log_w": draws.log_w(self.lattice)})
        return {name: np.concatenate([part[name] for part in parts])[:, None] for name in parts[0]}

    @cached_property
    def _ensemble(self) -> Ensemble:
        return Ensemble(self.lattice, self.streams.key("start"), self.threads)

    def _present(self, fields: bool) -> Record:
        """The state, as one row of each column."""
        return self._rows | ({"fields": self._current_field()[0]} if fields else {})

    def _move_to(self, origin: int, columns: Record, row: int) -> None:
        """Proposal number `origin`, which is that row of the columns, becomes the state."""
        self._origin, self._rows = origin, {name: columns[name][row].copy() for name in self._rows}
        self._field = columns["fields"][row : row + 1].copy() if "fields" in columns else None

    def _adopt(self, field: np.ndarray) -> None:
        """Moves to a field [1, *shape] that this back end did not draw."""
        measured = weighed(self.backend, field)
        self._settle(measured, float(measured.log_w(self.lattice)[0]))

    def _settle(self, state: Draws, log_w: float) -> None:
        self._rows = {"sums": state.sums[0], "slices": state.slices[0]}
        self._field, self._log_w = state.fields, log_w

    def _redraw(self) -> Draws:
        drawn = Draws.empty(self.lattice, 1, fields=True)
        self.backend.draw(self._proposal_key, self._origin, drawn)
        return drawn

    def _current_field(self) -> np.ndarray:
        """[1, *shape]. Proposals' fields are not stored unless asked for, but their noise can be made again."""
        if self._field is None:
            self._field = self._redraw().fields
        assert self._field is not None
        return self._field
