import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import problems
import pytest

import fastlogit as fl
from fastlogit._kernels.cores import _quota

V1_QUOTA = {"cpu.cfs_quota_us": "250000", "cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a.slice/b:c.service", {"a.slice/b:c.service/cpu.max": "300000 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        ("0::/a", {"a/cpu.max": "max 100000", "other/cpu.max": "100000 100000"}, None),
        ("4:cpu,cpuacct:/a\n0::/", {f"cpu/a/{k}": v for k, v in V1_QUOTA.items()}, 3),
        ("4:cpu,cpuacct:/docker/1f", {f"cpu/{k}": v for k, v in V1_QUOTA.items()}, 3),
        ("5:cpuset:/a\n4:cpu:/", {f"cpu/a/{k}": v for k, v in V1_QUOTA.items()}, None),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
def test_the_quota_is_the_least_from_the_own_cgroup_upward(groups, files, cores, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert _quota(str(tmp_path)) == cores


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_the_same_bits_for_any_number_of_threads(classes, l1_ratio):
    data = problems.dense(150_001, 9, classes=classes)
    models = [
        fl.LogisticRegression(l1_ratio=l1_ratio, n_threads=count).fit(data.X, data.y)
        for count in (1, 2, 7)
    ]
    assert len({model.coef_.tobytes() for model in models}) == 1
    assert len({model.predict_proba(data.X).tobytes() for model in models}) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="counts the threads in /proc")
def test_one_thread_starts_no_other():
    data = problems.dense(150_000, 9)

    def new_threads(n_threads, n_fits):
        model, seen = fl.LogisticRegression(n_threads=n_threads), set()
        with ThreadPoolExecutor(1) as pool:
            known = set(pool.submit(os.listdir, "/proc/self/task").result())
            for _ in range(n_fits):
                fit = pool.submit(lambda: model.fit(data.X, data.y).predict(data.X))
                while not fit.done():
                    seen.update(os.listdir("/proc/self/task"))
                fit.result()
                if seen - known:
                    return True
        return False

    assert not new_threads(1, 5)
    assert new_threads(2, 1000)


def test_passes_with_many_helpers_run_side_by_side():
    data = problems.dense(60_001, 9)
    model = fl.LogisticRegression(n_threads=1).fit(data.X, data.y)
    expected = model.predict_proba(data.X)
    model.set_params(n_threads=16)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: (model.predict_proba(data.X) == expected).all(), range(200)))


def test_a_bad_value_in_any_row_range_is_found():
    data = problems.dense(150_000, 9)
    model = fl.LogisticRegression(n_threads=3).fit(data.X, data.y)
    for row in (0, 75_001, 149_999):
        X = data.X.copy()
        X[row, 4] = np.nan
        for call in (model.predict, partial(model.fit, y=data.y)):
            with pytest.raises(ValueError, match=f"NaN at row {row}, column 4"):
                call(X)


SET_UP = """
import os, numpy as np, fastlogit as fl
rng = np.random.default_rng(0)
X, y = rng.normal(size=(200_000, 20)), rng.integers(2, size=200_000)
model = fl.LogisticRegression(n_threads=2).fit(X, y)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_forked_child_can_fit():
    script = f"""{SET_UP}
if os.fork() == 0:
    os._exit(7 * int((fl.LogisticRegression(n_threads=2).fit(X, y).coef_ == model.coef_).all()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=120).strip() == b"7"


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no interval timer here")
def test_ctrl_c_ends_a_long_fit_and_leaves_the_model():
    script = f"""{SET_UP}
import signal
wide, before = rng.random((10_000, 3000), "f4"), model.coef_
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.05)
try:
    model.set_params(solver="newton").fit(wide, y[:10_000])
except KeyboardInterrupt:
    print(model.coef_ is before)
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=120).strip() == b"True"


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_read_only_map_is_not_copied(tmp_path, order, dtype):
    data = problems.dense(100_000, 40)
    np.save(tmp_path / "X.npy", np.asarray(data.X, dtype, order))
    X, model = np.load(tmp_path / "X.npy", mmap_mode="r"), fl.LogisticRegression()
    tracemalloc.start()
    model.fit(X, data.y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 8 * len(X)
    np.testing.assert_allclose(model.coef_, model.fit(data.X, data.y).coef_, atol=1e-4)
