"""`lacnf sample`"""

from lacnf_fast.cli import options


def sample(shape: options.Shape = None, lam: options.Lam = None) -> None:
    """Run an exact Markov chain, and print observables with their errors."""
    print(options.lattice(shape, lam))
