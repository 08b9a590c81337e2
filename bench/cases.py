"""The lattices that the benchmarks share: on or near the line m_p L = 4, and near the critical point in d = 3."""

from lacnf_fast import Lattice

L16 = Lattice(16, lam=4.99)
LATTICES = {
    "L = 5": Lattice(5, lam=7.5),
    "L = 16": L16,
    "L = 27": Lattice(27, lam=4.65),
    "L = 64": Lattice(64, lam=4.4),
    "L = 200": Lattice(200, lam=4.3),
    "L = 16, open": Lattice(16, lam=4.0, boundary="open"),
    "8×8×8": Lattice.hopping((8, 8, 8), kappa=0.18755, lam=1.1),
}
