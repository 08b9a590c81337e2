from numpy import ndarray

from lacnf_fast.backends.cpu_slice import Packed

def lanes(isa: str) -> int: ...
def draw(
    packed: Packed,
    threads: int,
    key: int,
    first: int,
    log_q: ndarray,
    fields: ndarray | None,
    sums: ndarray | None,
    slices: ndarray | None,
    seconds: ndarray | None,
) -> None: ...
def log_prob(packed: Packed, threads: int, fields: ndarray, log_q: ndarray) -> None: ...
def spin(isa: str, bf16: bool, threads: int, rounds: int) -> int: ...
