"""The CPU count, and parallel maps over threads."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

CGROUP_ROOT = Path("/sys/fs/cgroup")


def _read_cgroup_quota() -> float:
    """Return the CPU quota of cgroup v2 or v1, in cores."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if (CGROUP_ROOT / names[0]).is_file():
            quota, period = " ".join((CGROUP_ROOT / name).read_text() for name in names).split()
            return math.inf if quota in ("max", "-1") else int(quota) / int(period)
    return math.inf


def get_cpu_count() -> int:
    """Return the number of cores that this process may use under taskset, Slurm or Docker."""
    return math.ceil(min(os.process_cpu_count() or 1, _read_cgroup_quota()))


def map_in_order[T, R](function: Callable[[T], R], items: Iterable[T], worker_count: int) -> Iterator[R]:
    """Map on a thread pool, in order. The prefetch is bounded, so memory use does not grow with ``items``."""
    with ThreadPoolExecutor(worker_count) as pool:
        yield from pool.map(function, items, buffersize=3 * worker_count)


def map_with_progress[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], title: str
) -> list[Result]:
    """Map on up to 16 threads, in order, with a progress bar after 2 s. ``function`` should release the GIL."""
    with ThreadPoolExecutor(min(get_cpu_count(), 16)) as pool:
        results = pool.map(function, items)
        return list(tqdm(results, title, len(items), leave=False, delay=2, unit="image", disable=None))
