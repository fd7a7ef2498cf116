import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from phenoloom.results.disclosure import Counts, attrition_table, count_text, hide_small


def test_a_lone_small_count_takes_the_next_smallest_and_their_shares_with_it():
    table = pl.DataFrame({"n": [3, 40, 0, 15], "share": [0.05, 0.69, 0.0, 0.26]})
    shown = hide_small(table, 11, Counts("n", sums=[[]], derived=["share"]))
    assert shown.rows() == [(None, None), (40, 0.69), (0, 0.0), (None, None)]


def test_a_small_remainder_is_hidden_too():
    table = pl.DataFrame({"women": [97, 50, 100], "all": [100, 100, 100]})
    assert hide_small(table, 11, Counts("women", of="all"))["women"].to_list() == [None, 50, 100]


def test_two_hidden_counts_do_not_show_a_small_sum():
    assert hide_small(pl.DataFrame({"n": [1, 1, 20, 50]}), 11, Counts("n", sums=[[]]))["n"].to_list() == [
        None, None, None, 50,
    ]  # fmt: skip


@given(st.integers(0, 10_000), st.integers(2, 6), st.integers(2, 6))
def test_no_hidden_cell_of_a_cross_table_follows_from_its_margins(seed, height, width):
    counts = np.random.default_rng(seed).choice([0, 3, 12, 25, 60, 200], (height, width))
    rows, columns = np.indices(counts.shape).reshape(2, -1)
    table = pl.DataFrame({"a": rows, "b": columns, "n": counts.ravel()})
    shown = hide_small(table, 11, Counts("n", sums=[["a"], ["b"]]))["n"]
    assert not shown.is_between(1, 10).any()
    hidden = shown.is_null().to_numpy()
    margins = np.vstack([rows == np.arange(height)[:, None], columns == np.arange(width)[:, None]])[:, hidden]
    for cell in np.eye(hidden.sum()):
        assert np.linalg.matrix_rank(np.vstack([margins, cell])) > np.linalg.matrix_rank(margins)


@given(st.lists(st.sampled_from([0, 1, 4, 9, 11, 30]), min_size=1, max_size=8), st.integers(1, 60))
def test_no_two_steps_of_an_attrition_differ_by_a_small_count(removed, last):
    left = (last + np.cumsum([0, *removed]))[::-1].tolist()
    table = attrition_table([("rule", count) for count in left], 11)
    shown = np.r_[table["patients"].drop_nulls(), 0]
    gaps = np.abs(shown[:, None] - shown)
    assert not ((gaps > 0) & (gaps < 11)).any()
    assert table["patients"][-1] == (last if last >= 11 else None)


def test_counts_in_sentences():
    assert [count_text(n, 11) for n in (0, 10, 11, 1200)] == ["0", "fewer than 11", "11", "1,200"]
