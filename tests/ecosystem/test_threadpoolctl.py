"""threadpoolctl sees and limits the threads, and the environment sets their default."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import finchlite as fl
from finchlite import config, cores
from tests.helpers import run_python


def threads():
    return config.current().threads


def test_it_is_listed():
    (own,) = (pool for pool in threadpool_info() if pool["user_api"] == "finchlite")
    assert (own["num_threads"], own["version"]) == (3, fl.__version__)


def test_a_limit_holds_for_every_thread_and_is_undone():
    with threadpool_limits(1), ThreadPoolExecutor(1) as pool:
        assert threads() == pool.submit(threads).result() == 1
    with threadpool_limits(1, user_api="blas"):
        assert threads() == 3
    with ThreadpoolController().limit(limits={"finchlite": 2}):
        assert threads() == 2
    assert threads() == 3


def test_the_innermost_setting_wins():
    with fl.options(backend="assembly"):
        with fl.options(backend="notation"), threadpool_limits(1):
            assert threads() == 1
            with fl.options(threads=2):
                assert threads() == 2
        assert threads() == 3
    with fl.options(threads=5):
        with fl.options(backend="assembly"), threadpool_limits(1):
            assert threads() == 1
        assert threads() == 5
    assert threads() == 3


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_a_limited_kernel_starts_no_thread():
    script = """
import os, numpy as np, finchlite as fl
import threadpoolctl
x, count = np.ones(1 << 21), lambda: len(os.listdir("/proc/self/task"))
with fl.options(threads=1):
    fl.negative(x)
before = count()
with threadpoolctl.threadpool_limits(1, user_api="finchlite"):
    fl.negative(x)
limited = count()
fl.negative(x)
print(limited - before, count() - before)
"""
    assert run_python(script) == "0 2"


def test_threadpoolctl_may_come_first_and_openmps_variable_counts():
    script = """
import threadpoolctl, finchlite
print([x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "finchlite"])
"""
    assert run_python(script, FINCHLITE_NUM_THREADS="", OMP_NUM_THREADS="1,1") == "[1]"


V1 = "cpu.cfs_quota_us"


@pytest.mark.parametrize(
    ("membership", "root", "quotas", "expected"),
    [
        ("0::/", "/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", "/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", "/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", "/", {"cpu.max": "9900000 100000"}, 16),
        ("0::/", "/", {"cpu.max": "max 100000"}, 16),
        ("0::/a/b", "/", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 50000"}, 3),
        ("0::/a/b", "/", {"a/b/cpu.max": "200000 100000", "a/cpu.max": "500000 100000"}, 2),
        ("0::/a", "/", {"other/cpu.max": "100000 100000"}, 16),
        ("3:cpuset:/x\n2:cpu,cpuacct:/a/b", "/", {f"a/{V1}": "300000", f"x/{V1}": "100000"}, 3),
        ("2:cpu:/docker/a", "/docker/a", {V1: "500000"}, 5),
        ("2:cpu:/docker/a/b", "/docker/a", {V1: "500000", f"b/{V1}": "200000"}, 2),
        ("2:cpu:/", "/", {V1: "-1"}, 16),
    ],
)
def test_a_cpu_quota_limits_the_default(membership, root, quotas, expected, tmp_path, monkeypatch):
    kind, mount = "cgroup2" if membership.startswith("0") else "cgroup", tmp_path / "mount"
    (tmp_path / "cgroup").write_text(membership + "\n")
    mounts = ["1 0 8:1 / / rw - ext4 /dev/root rw", f"2 1 0:3 {root} {mount} rw - {kind} none rw"]
    (tmp_path / "mountinfo").write_text("\n".join(mounts))
    for name, text in quotas.items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_text(text + "\n")
        (mount / name).with_name("cpu.cfs_period_us").write_text("100000\n")
    monkeypatch.setattr(cores, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert config._cores() == expected
