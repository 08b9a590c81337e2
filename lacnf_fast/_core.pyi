from numpy import ndarray

def instruction_sets() -> list[str]: ...
def normal(isa: str, key: int, first: int, out: ndarray) -> None: ...
def uniform(isa: str, key: int, first: int, out: ndarray) -> None: ...
def accept(
    isa: str,
    key: int,
    first: int,
    coefficients: tuple[float, float, float],
    sums: ndarray,
    log_w: ndarray,
    accepted: ndarray,
    current: float,
) -> tuple[int, float]: ...
def resample(
    log_w: ndarray,
    log_stride: float,
    epoch: int,
    step: int,
    next: int,
    reported: int,
    ahead: float,
    row: ndarray,
    reported_log_w: ndarray,
) -> tuple[int, int, int, float]: ...
def repeat_rejected(accepted: ndarray, before: ndarray, rows: ndarray) -> None: ...
