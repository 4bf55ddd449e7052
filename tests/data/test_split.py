from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskwright import InputError
from maskwright.data.splits import held_out_rows

pytestmark = pytest.mark.usefixtures("flags_in_messages")


def test_each_class_gives_its_share_and_a_lone_example_trains():
    strata = ["a"] * 300 + ["b"] * 40 + ["c"] * 3 + ["d"]
    held = held_out_rows(list(map(str, range(344))), [None] * 344, strata, None, 0)
    assert Counter(strata[row] for row in held) == {"a": 30, "b": 4, "c": 1}


def test_the_seed_decides_and_the_order_of_rows_does_not():
    def texts(keys, seed):
        return {keys[row] for row in held_out_rows(keys, [None] * 100, [0] * 100, 0.2, seed)}

    keys = list(map(str, range(100)))
    assert texts(keys, 0) == texts(keys[::-1], 0) != texts(keys, 1)


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60), st.integers(0, 2)), min_size=8))
def test_no_text_or_group_is_on_both_sides(rows):
    keys = [f"Text  {key}" if row % 2 else f"text {key}" for row, (key, _, _) in enumerate(rows)]
    try:
        held = held_out_rows(keys, [str(row[1]) for row in rows], [row[2] for row in rows], 0.2, 0)
    except InputError as error:
        assert "--valid" in str(error)
        return
    inside, outside = ([row for i, row in enumerate(rows) if (i in held) == s] for s in (1, 0))
    assert inside and {row[2] for row in outside} == {row[2] for row in rows}
    for column in (0, 1):
        assert not {row[column] for row in inside} & {row[column] for row in outside}


def test_one_group_cannot_be_split():
    with pytest.raises(InputError, match="--group"):
        held_out_rows(list("abcdef"), ["x"] * 6, [0] * 6, None, 0)


@pytest.mark.parametrize("seed", range(4))
def test_of_two_groups_the_smaller_is_held_out(seed):
    groups = ["x"] * 75 + ["y"] * 25
    assert len(held_out_rows(list(map(str, range(100))), groups, [0] * 100, None, seed)) == 25
