"""The caps that Linux's control groups put on this process, as containers, SLURM and systemd set them."""

import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

ROOT = Path("/")
_USUAL_MOUNT = "/sys/fs/cgroup"


def memory_cap() -> float:
    """In bytes; infinite if there is none. Past `memory.high` a process is not killed, but all but stops."""
    caps = []
    for folder in _folders("memory"):
        caps += [_read(folder / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes")]
        # Version 1 tells of the caps of ancestors that a container cannot see.
        caps += re.findall(r"^hierarchical_memory_limit (\d+)", _read(folder / "memory.stat"), re.MULTILINE)
    return min((int(cap) for cap in caps if cap.isdecimal()), default=math.inf)


@cache
def usable_cpus(cpus: int) -> int:
    """How many of `cpus` the quotas of CPU time can keep busy."""
    for folder in _folders("cpu"):
        version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        if quota := re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", _read(folder / "cpu.max") or version_1):
            cpus = min(cpus, math.ceil(int(quota[1]) / int(quota[2])))
    return cpus


def _folders(controller: str) -> Iterator[Path]:
    """Those of this process's group and of its ancestors, whose caps hold too."""
    groups: dict[str, str] = {}
    for names, path in re.findall(r"^\d+:([^:]*):(.*)", _read(ROOT / "proc/self/cgroup"), re.MULTILINE):
        groups |= dict.fromkeys(names.split(","), path)
    for name in controller, "":  # version 2 has one hierarchy, with no name
        group = PurePosixPath(groups.get(name, "/"))
        for top, mount in _mounts(name):
            below = group.relative_to(top) if group.is_relative_to(top) else PurePosixPath()
            yield from (ROOT / mount.lstrip("/") / part for part in (below, *below.parents))


def _mounts(name: str) -> set[tuple[str, str]]:
    """Where a hierarchy is mounted, with the group at the top of each mount: a container's is its own."""
    mounts = {("/", f"{_USUAL_MOUNT}/{name}")}
    line = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for top, mount, kind, options in re.findall(line, _read(ROOT / "proc/self/mountinfo"), re.MULTILINE):
        if name in (options.split(",") if kind == "cgroup" else [""]):
            mounts.add((_unescaped(top), _unescaped(mount)))
    return mounts


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
