from collections.abc import Sequence

from torch import Tensor
from torch.cuda import Stream

from lacnf_fast.backends.cuda import SiteModel
from lacnf_fast.backends.gpu_slice import SliceJob

SITE_SAMPLES: int
SITE_RESIDENT: int

class TritonKernel:
    def __init__(self, device: int, cubin: bytes, name: str, warps: int, shared_bytes: int, /) -> None: ...

def slice_draw(stream: Stream, job: SliceJob, kernels: Sequence[TritonKernel], key: int, first: int, /) -> None: ...
def slice_log_prob(stream: Stream, job: SliceJob, kernels: Sequence[TritonKernel], /) -> None: ...
def site_draw(
    stream: Stream, model: SiteModel, scratch: Tensor, arrays: dict[str, Tensor], key: int, first: int, /
) -> None: ...
def site_log_prob(stream: Stream, model: SiteModel, scratch: Tensor, arrays: dict[str, Tensor], /) -> None: ...
