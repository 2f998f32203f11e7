"""How many threads a network may use."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from yolo_engine.ops import backend


def cores() -> int:
    """No more threads than are allowed, one for each physical core, and within the CPU quota of a container."""
    return min(backend.threads(), _machine_limit())


@cache
def _machine_limit(system: Path = Path("/sys"), membership: Path = Path("/proc/self/cgroup")) -> int:
    limits = [os.process_cpu_count() or 1]
    with suppress(OSError, AttributeError):  # not Linux
        siblings = (f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list" for cpu in os.sched_getaffinity(0))
        limits.append(len({(system / name).read_text() for name in siblings}))
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                root, own = system / "fs/cgroup" / controllers, Path(path.lstrip("/"))
                limits += filter(None, (_quota(root / group) for group in (own, *own.parents)))
    return min(limits)


def _quota(group: Path) -> int | None:
    """In whole cores, from a control group of version 2 or 1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # it has no such file, or its quota is "max"
            quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
            return math.ceil(quota / period) if quota > 0 else None
    return None
