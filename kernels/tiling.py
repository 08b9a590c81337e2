"""The tile sizes for each width and precision, and how samples are dealt to programs."""

from dataclasses import dataclass
from math import ceil

SHARED_BYTES = 99 * 1024  # what every GPU of compute capability 8.0 and up grants a block


@dataclass(frozen=True)
class Tiling:
    """The kernels' compile-time constants, which they name in capitals, and the compiler's options."""

    rows: int  # of every product
    columns: int  # the channels of a hidden layer that are in registers at once
    wide: bool  # whether a model may have several times that many
    half: int  # the channels of y that are in registers at once
    step: int  # the inputs per tile of a matrix that gives y, or of a wide block's gate
    block_gates: int  # the outputs per tile of a block's gate
    gates: int  # the outputs per tile of a coupling's gate
    gate_step: int  # the inputs per tile of it
    stages: int  # the tiles in flight
    warps: int = 4

    @property
    def options(self) -> dict[str, int]:
        return {"num_warps": self.warps, "num_stages": self.stages, "enable_fp_fusion": True}

    def padded(self, width: int) -> int:
        return ceil(width / self.columns) * self.columns

    def group(self, length: int, samples: int, multiprocessors: int) -> int:
        """The samples that one program owns. No result depends on it.

        That is the fewest whose updated sites nearly fill their tiles, unless multiprocessors would then stand idle.
        """

        def fill(group: int) -> float:
            updated = group * ((length + 1) // 2)
            return min(0.85, updated / self.rows / ceil(updated / self.rows))

        full = max(range(1, max(1, 8 * self.rows // length) + 1), key=fill)
        return min(samples, full, max(1, self.rows // length, ceil(samples / multiprocessors)))


# The largest tiles that keep the inner loops free of spills. TF32 in three passes needs two copies of each operand and
# of each sum, hence its smaller ones.
TILINGS = {
    "bf16": (
        Tiling(rows=64, columns=32, wide=False, half=16, step=32, block_gates=64, gates=64, gate_step=32, stages=3),
        Tiling(rows=64, columns=64, wide=False, half=32, step=64, block_gates=64, gates=128, gate_step=64, stages=3),
        Tiling(rows=64, columns=128, wide=False, half=64, step=64, block_gates=64, gates=256, gate_step=32, stages=4),
        Tiling(rows=64, columns=128, wide=True, half=64, step=64, block_gates=64, gates=256, gate_step=32, stages=4),
    ),
    "fp32": (
        Tiling(rows=64, columns=32, wide=False, half=16, step=32, block_gates=16, gates=64, gate_step=16, stages=3),
        Tiling(rows=64, columns=64, wide=False, half=16, step=32, block_gates=16, gates=128, gate_step=16, stages=3),
        Tiling(rows=64, columns=128, wide=True, half=16, step=32, block_gates=64, gates=128, gate_step=16, stages=3),
    ),
}


def tiling_for(width: int, precision: str) -> Tiling:
    return next(tiling for tiling in TILINGS[precision] if tiling.wide or width <= tiling.columns)
