"""The independence Metropolis–Hastings chain on a flow's proposals."""

import numpy as np
import torch

from lacnf_fast import _core, native
from lacnf_fast.backends.base import BATCH_SITES, Backend, Draws
from lacnf_fast.chains.base import Chain, Columns, Record
from lacnf_fast.chains.classical import Ensemble
from lacnf_fast.streams import Streams

PROBES = 256


def log_weights(backend: Backend, fields: np.ndarray) -> np.ndarray:
    """−S − log q of float32 fields [n, *shape]."""
    phi = torch.from_numpy(fields)
    action = backend.lattice.sums(phi).numpy() @ backend.lattice.coefficients
    return -action - backend.log_prob(phi.to(backend.device)).cpu().numpy()


def probe_record(backend: Backend, ensemble: Ensemble, n: int = PROBES) -> Record:
    """sums, slices and log_w, each [n, 1, ...], of fields that follow p itself."""
    lattice = backend.lattice
    draws, batch = Draws.empty(lattice, n), max(1, BATCH_SITES // lattice.sites)
    for rows in (draws[start : start + batch] for start in range(0, n, batch)):
        phi = torch.from_numpy(ensemble.draw(len(rows)))
        rows.fill(lattice, phi, backend.log_prob(phi.to(backend.device)))
    return {"sums": draws.sums[:, None], "slices": draws.slices[:, None], "log_w": draws.log_w(lattice)[:, None]}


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
        self._probe: Record | None = None

    def columns(self, fields: bool) -> Columns:
        return super().columns(fields) | {"log_w": ((), np.float64)}

    def start(self) -> None:
        self._step, self._origin = 0, -1  # the state is proposal number `_origin`, or the starting field
        self._adopt(self._thermalize().draw(1))

    def advance(self, out: Record) -> None:
        log_w, accepted = out["log_w"][:, 0], out["accepted"][:, 0]
        rows: Record = {name: out[name][:, 0] for name in ("sums", "slices", "fields") if name in out}
        if not len(log_w):
            return
        before = self._rows | ({"fields": self._current_field()[0]} if "fields" in rows else {})
        self.backend.draw(self._proposal_key, self._step, Draws(log_w, **rows))
        isa, coefficients = native.instruction_set(), self.lattice.coefficients
        last, self._log_w = _core.accept(
            isa, self._accept_key, self._step, coefficients, rows["sums"], log_w, accepted, self._log_w
        )
        for name, column in rows.items():
            _core.repeat_rejected(accepted, before[name].view(np.uint8), column.view(np.uint8))
        if last >= 0:
            self._origin = self._step + last
            self._rows = {name: rows[name][last].copy() for name in self._rows}
            self._field = rows["fields"][last : last + 1].copy() if "fields" in rows else None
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
        if self._probe is None:
            self._thermalize()
        assert self._probe is not None
        return self._probe

    def _thermalize(self) -> Ensemble:
        """Cluster chains, probed on the way since their thermalization is most of the cost."""
        ensemble = Ensemble(self.lattice, self.streams.key("start"), self.threads)
        self._probe = probe_record(self.backend, ensemble)
        return ensemble

    def _adopt(self, field: np.ndarray) -> None:
        """Moves to a field [1, *shape] that this back end did not draw."""
        measured, phi = Draws.empty(self.lattice, 1, fields=True), torch.from_numpy(field)
        measured.fill(self.lattice, phi, self.backend.log_prob(phi.to(self.backend.device)))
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
