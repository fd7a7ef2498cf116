import time
from threading import Event

import numpy as np
import pytest

from phenoloom.runtime.errors import InputError
from phenoloom.runtime.seeds import keyed_uniform, mix, text_keys
from phenoloom.runtime.shards import map_shards, sum_shards, workers
from phenoloom.runtime.staging import protect_inputs, staged_file, staged_folder


def test_keyed_draws_are_uniform_and_ignore_the_other_keys():
    keys = text_keys(map(str, range(20_000)))
    draws = keyed_uniform(keys, 0, "a")
    assert np.abs(np.histogram(draws, 10, (0, 1))[0] - 2000).max() < 180
    assert np.array_equal(keyed_uniform(keys[::-7], 0, "a"), draws[::-7])
    assert abs(np.corrcoef(draws, keyed_uniform(keys, 0, "b"))[0, 1]) < 0.03


def test_the_mixer_is_splitmix64():
    assert mix(np.array([0], dtype=np.uint64))[0] == 0xE220A8397B1DCDAF  # its first output from seed 0


@pytest.mark.parametrize("jobs", [1, 3])
def test_maps_keep_their_order_and_may_nest(jobs):
    with workers(jobs):
        found = map_shards(lambda n: sum_shards(lambda m: m, range(n + 1)), range(30))
    assert found == [n * (n + 1) // 2 for n in range(30)]


def test_an_error_in_one_shard_stops_the_rest():
    started = []
    with workers(2), pytest.raises(ZeroDivisionError):
        map_shards(lambda n: started.append(n) or 1 / n, range(1000))
    assert len(started) < 20


def test_a_task_that_no_one_waits_for_stops_at_its_next_nested_map():
    running, steps = Event(), []

    def task(number):
        if number == 0:
            running.wait()
            raise KeyboardInterrupt
        running.set()
        map_shards(lambda step: steps.append(step) or time.sleep(0.01), range(3000))

    with workers(2), pytest.raises(KeyboardInterrupt):
        map_shards(task, range(2))
    assert len(steps) < 1000


def test_a_failed_write_keeps_the_earlier_output_and_leaves_nothing(tmp_path):
    out = tmp_path / "out"
    with staged_folder(out, False, lambda _: True) as folder:
        (folder / "a").write_text("first")
    with pytest.raises(KeyboardInterrupt), staged_folder(out, True, lambda _: True) as folder:
        (folder / "a").write_text("second")
        raise KeyboardInterrupt
    assert (out / "a").read_text() == "first"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "out"]


def test_only_our_own_output_is_replaced_and_only_on_request(tmp_path):
    (tmp_path / "a").write_text("mine")
    with pytest.raises(InputError, match="not empty"), staged_folder(tmp_path, False, lambda _: True):
        pass
    with (
        pytest.raises(InputError, match="not earlier output"),
        staged_folder(tmp_path, True, lambda _: False),
    ):
        pass
    with pytest.raises(InputError, match="exists"), staged_file(tmp_path / "a", False):
        pass
    with pytest.raises(InputError, match="would replace the input"):
        protect_inputs(tmp_path, 3, "x" * 5000, str(tmp_path / "a"))
    assert (tmp_path / "a").read_text() == "mine"
