"""The standard observables at one point, and the effective mass along the time axis."""

from lacnf_fast import FastSampler, Lattice

run = FastSampler(Lattice(16, lam=4.99), seed=1).run(200_000)

print(f"acceptance {run.acceptance:.1%}")
for name, estimate in run.observables.items():
    print(f"{name:<15} {estimate}")
for t, mass in enumerate(run.effective_mass()[1:9], start=1):
    print(f"m_p({t}) = {mass}")
