from numpy import ndarray

def advance(
    isa: str,
    threads: int,
    shape: tuple[int, ...],
    periodic: bool,
    quadratic: float,
    quartic: float,
    phi: ndarray,
    generator: ndarray,
    steps: int,
    sweeps: int,
    width: float,
    flips: int,
    seeds: int,
    md_steps: int,
    step_size: float,
    sums: ndarray | None = None,
    slices: ndarray | None = None,
    accepted: ndarray | None = None,
    fields: ndarray | None = None,
    flipped: ndarray | None = None,
) -> None: ...
