import pytest

from experiments.benchmark import add_ratios
from experiments.benchmark.timing import measure
from experiments.benchmark.workloads.base import Workload


def test_a_contender_with_other_results_is_flagged():
    def prepare(contender):
        return lambda: [1.0, 2.0 if contender != "wrong" else 2.1]

    rows = measure((Workload("sum", prepare, ("first", "same", "wrong")),), rounds=1)
    assert [row["agrees"] for row in rows] == [True, True, False]


def test_the_speedup_is_over_the_fastest_fair_rival():
    times = {"jaxwm float32": 4, "jaxwm bfloat16": 2, "PyTorch float32": 12}
    times |= {"PyTorch float32 compiled": 10, "PyTorch bfloat16": 3}
    rows = [
        {"workload": workload, "contender": name, "median_ms": ms, "gflops": flops / ms}
        for workload, flops in (("update", 100), ("matrix product", 400))
        for name, ms in times.items()
    ]
    assert add_ratios(rows) == {"float32": 100, "bfloat16": 200}
    assert [row["speedup"] for row in rows[:2]] == [2.5, 1.5]
    assert rows[2]["share_of_limit"] == pytest.approx(1 / 12)
