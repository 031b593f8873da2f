"""Caps on a job's control group, read from stand-ins for Linux's files."""

import math
import os

import joblib
import numba
import pytest

import ketlearn as kl
from ketlearn.runtime import cgroups
from ketlearn.runtime.memory import memory_limit
from ketlearn.runtime.threads import thread_count

GB = 10**9
UNLIMITED = 2**63 - 4096
VERSION_2 = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

# For each: /proc/self/cgroup, /proc/self/mountinfo, and the files that cap the job at 1 GB and 3 CPUs.
JOBS = {
    "systemd, version 2": (
        "0::/user.slice/run-1.scope",
        VERSION_2,
        {
            "sys/fs/cgroup/user.slice/run-1.scope": {"memory.max": GB, "cpu.max": "250000 100000"},
            "sys/fs/cgroup/user.slice": {"memory.max": "max", "cpu.max": "800000 100000"},
            "sys/fs/cgroup/user.slice/other.scope": {"memory.max": 1000, "cpu.max": "1000 100000"},
        },
    ),
    "an ancestor, version 2": (
        "0::/slurm/job_7/step_0/task:0",
        VERSION_2,
        {
            "sys/fs/cgroup/slurm/job_7/step_0/task:0": {"memory.max": 2 * GB, "cpu.max": "max 100000"},
            "sys/fs/cgroup/slurm/job_7": {"memory.high": GB, "cpu.max": "150000 50000"},
        },
    ),
    "a container, version 2": ("0::/", "", {"sys/fs/cgroup": {"memory.max": GB, "cpu.max": "300000 100000"}}),
    "SLURM, version 1, mounted elsewhere": (
        "5:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7\n2:cpuset:/other\n0::/",
        "31 23 0:27 / /my\\040groups/memory rw - cgroup cgroup rw,memory\n"
        "32 23 0:28 / /my\\040groups/cpu,cpuacct rw - cgroup none rw,cpu,cpuacct\n",
        {
            "my groups/memory/slurm/job_7/step_0": {"memory.limit_in_bytes": UNLIMITED},
            "my groups/memory/slurm/job_7": {"memory.limit_in_bytes": GB},
            "my groups/cpu,cpuacct/slurm/job_7": {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000},
            "my groups/cpu,cpuacct/slurm": {"cpu.cfs_quota_us": 300000, "cpu.cfs_period_us": 100000},
        },
    ),
    "a group inside a container, version 1": (
        "5:memory:/pod/box/job\n3:cpu:/pod/box/job",
        "31 23 0:27 /pod/box /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
        "32 23 0:28 /pod/box /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu\n",
        {
            "sys/fs/cgroup/memory/job": {"memory.stat": f"rss 5\nhierarchical_memory_limit {GB}\nswap 0"},
            "sys/fs/cgroup/cpu/job": {"cpu.cfs_quota_us": 300000, "cpu.cfs_period_us": 100000},
        },
    ),
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """An empty file system, on a machine with 64 cores."""
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(numba.config, "NUMBA_DEFAULT_NUM_THREADS", 64)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    for cached in memory_limit, cgroups.usable_cpus:
        cached.cache_clear()
    yield tmp_path
    for cached in memory_limit, cgroups.usable_cpus:
        cached.cache_clear()


def write(root, groups, mounts, folders):
    for folder, files in (folders | {"proc/self": {"cgroup": groups, "mountinfo": mounts}}).items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (root / folder / name).write_text(f"{content}\n")


@pytest.mark.parametrize("job", JOBS)
def test_memory_threads_and_workers_keep_to_the_caps(machine, job):
    write(machine, *JOBS[job])
    assert (memory_limit(), thread_count()) == (0.8 * GB, 3)
    with kl.workers():
        assert os.environ["LOKY_MAX_CPU_COUNT"] == "3"
    assert "LOKY_MAX_CPU_COUNT" not in os.environ


def test_a_fraction_of_a_cpu_is_one_worker(machine):
    write(machine, "0::/job", VERSION_2, {"sys/fs/cgroup/job": {"cpu.max": "20000 100000"}})
    with kl.workers():
        assert joblib.effective_n_jobs(None) == thread_count() == 1
    with kl.workers(n_jobs=2):
        assert joblib.effective_n_jobs(None) == 2


def test_without_control_groups_nothing_is_capped(machine):
    assert (cgroups.memory_cap(), thread_count()) == (math.inf, 64)
