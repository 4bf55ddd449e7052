import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run_python

from maskwright.reports.charts import Axis

values = st.integers(-2000, 2000)


@given(values, values, st.integers(-8, 8))
def test_an_axis_encloses_its_data_with_a_few_distinct_labels(one, other, power):
    low, high = sorted(value * 10.0**power for value in (one, other))
    axis = Axis.around(low, high, 0, 100)
    slack = 1e-6 * (axis.values[-1] - axis.values[0])
    assert axis.values[0] - slack <= low and high <= axis.values[-1] + slack
    assert 2 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 9


@pytest.mark.parametrize(
    ("low", "high", "labels"),
    [(-0.27, 0.27, "-0.3 -0.2 -0.1 0 0.1 0.2 0.3"), (0, 1.9e9, "0 500M 1B 1.5B 2B")],
)
def test_labels_are_round(low, high, labels):
    assert [label for _, label in Axis.around(low, high, 0, 100).ticks] == labels.split()


def test_matplotlib_loads_late_and_leaves_pyplot_alone():
    code = """
import sys
from maskwright.reports.charts import Line, chart
print("matplotlib" in sys.modules)
chart("loss", "steps", [Line("a", "train", [(0, 2), (9, 1)])])
print("matplotlib.pyplot" in sys.modules)
"""
    assert run_python(code).split() == ["False", "False"]
