"""The training loop: steps, probes and checkpoints, on one process or in step with others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from time import monotonic, process_time

from lacnf_fast.lattice import Lattice
from lacnf_fast.training.pool import Pool
from lacnf_fast.training.quality import Probe, Quality
from lacnf_fast.training.team import Team
from lacnf_fast.training.trainer import Trainer

CHECKPOINT_SECONDS = 20.0
FIRST_PROBE_INTERVAL = 50  # steps; it grows to a tenth of those done, so that probing stays cheap


@dataclass(frozen=True)
class Limits:
    """A run ends at the first of these. All count from its very start, across resumes."""

    steps: int | None
    seconds: float | None
    target: float | None

    def share(self, step: int, seconds: float) -> float:
        return max(step / self.steps if self.steps else 0.0, seconds / self.seconds if self.seconds else 0.0)

    def reached(self, quality: Quality) -> bool:
        return self.target is not None and quality.acceptance >= self.target


def run(
    trainer: Trainer,
    lattices: Sequence[Lattice],
    limits: Limits,
    seed: int,
    threads: int,
    team: Team,
    save: Callable[[], None],
    show: Callable[[float, int, Quality], None],
) -> None:
    """Trains up to the limits. However that ends, the state is saved. Only the first rank probes and reads a clock."""
    recipe, counters, device = trainer.recipe, trainer.counters, trainer.gradient.device
    start, cpu_start = monotonic() - counters.seconds, process_time() - counters.cpu_seconds / team.size
    pool = Pool(lattices, seed, team.rank, counters.step, threads)
    probe = cache(lambda: Probe(lattices, recipe.probe_sites, seed, device, threads, recipe.probe_lattices))

    def measure() -> Quality:
        quality = team.first(lambda: probe()(trainer.flow))
        trainer.judge(quality)
        return quality

    def read_clocks() -> float:
        counters.seconds, counters.cpu_seconds = monotonic() - start, (process_time() - cpu_start) * team.size
        return limits.share(counters.step, counters.seconds)

    try:
        latest = trainer.best if counters.step else measure()
        probed_at, saved_at = counters.step, counters.seconds
        done = team.first(read_clocks)
        while done < 1 and not limits.reached(trainer.best):
            show(done, counters.step, latest)
            lattice = pool.next_lattice()
            n = recipe.batch(lattice)
            batch = pool.noise(lattice, n, counters.step) if recipe.from_noise else pool.fields(lattice, n)
            trainer.gradient.zero_()
            recipe.loss(trainer.flow, lattice, batch.to(device), threads).backward(inputs=trainer.parameters)
            team.average(trainer.gradient)
            trainer.update(done)
            done = team.first(read_clocks) if limits.seconds else read_clocks()
            if done >= 1 or counters.step - probed_at >= max(FIRST_PROBE_INTERVAL, counters.step // 10):
                latest, probed_at = measure(), counters.step
            if counters.seconds - saved_at >= CHECKPOINT_SECONDS:
                save()
                saved_at = counters.seconds
        show(1.0, counters.step, trainer.best)
    finally:
        read_clocks()
        save()
