from numpy import ndarray

from lacnf_fast.backends.site_program import SiteProgram

def draw(
    isa: str,
    threads: int,
    width: int,
    program: SiteProgram,
    table: ndarray,
    key: int,
    first: int,
    log_q: ndarray,
    sums: ndarray | None,
    slices: ndarray | None,
    fields: ndarray | None,
) -> None: ...
def log_prob(
    isa: str, threads: int, width: int, program: SiteProgram, table: ndarray, fields: ndarray, log_q: ndarray
) -> None: ...
def stage(isa: str, width: int, program: SiteProgram, table: ndarray, stage: int, n: int) -> float: ...
def gradient(
    isa: str,
    width: int,
    program: SiteProgram,
    table: ndarray,
    coefficients: tuple[float, float, float],
    limit: float,
    fields: ndarray,
    mismatch: ndarray,
    shards: ndarray,
) -> None: ...
