"""The line m_p L = 4, and how the chain's autocorrelation time grows along it."""

from lacnf_fast import Lattice, find_coupling, fit_z

sizes = [8, 12, 16]
points = [find_coupling(Lattice(size, lam=5.5), pole_mass_L=4, n=50_000, seed=1) for size in sizes]

for size, point in zip(sizes, points, strict=True):
    print(f"L = {size}: lam = {point.coupling}")
print("z =", fit_z(sizes, [point.run.tau_acc for point in points], [point.run.tau_acc_error for point in points]))
