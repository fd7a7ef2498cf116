"""A real Dask scheduler, with worker processes on loopback, gives the local result."""

import gzip
import os
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin
from scipy import sparse

import phenoloom as ph
from phenoloom.models import ICA, whitening
from phenoloom.records import spill, writer
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.shards import workers
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate import population
from phenoloom.sources import loading, pieces
from phenoloom.studies.topics import cohort
from tests.extracts import CLINIC, written
from tests.sources.test_convert import assert_same
from tests.whole.test_shards import OPTIONS, assert_same_tables

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    settings = SimulateSettings(patients=1500, seed=8, quiet=True)
    return population.simulate(settings).write(tmp_path_factory.mktemp("extract"))


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(writer, "SHARD_EVENTS", 250_000)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2_000_000)
    monkeypatch.setattr(cohort, "SAMPLE", 500)
    monkeypatch.setattr(whitening, "MEMORY_BYTES", 0)


@pytest.mark.parametrize("study", OPTIONS)
def test_studies_and_their_models(extract, cluster, study):
    def results(**where):
        result = getattr(ph, study)(extract, **OPTIONS[study], **where)
        return result, ph.apply(result, extract, **where)

    before = cluster.scheduler.n_tasks
    for local, remote in zip(results(), results(scheduler=cluster.scheduler_address), strict=True):
        assert_same_tables(local.patients, remote.patients)
        assert_same_tables(local.tables, remote.tables, 2e-3)
    assert cluster.scheduler.n_tasks > before


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_ica(cluster, form):
    random = np.random.default_rng(0)
    S = random.exponential(size=(9000, 5)) * (random.random((9000, 5)) < 0.02)
    X = form(S @ (random.normal(size=(5, 600)) * (random.random((5, 600)) < 0.05)))
    before = cluster.scheduler.n_tasks
    with workers(scheduler=cluster.scheduler_address):
        remote = ICA(5, random_state=0).fit(X)
    assert cluster.scheduler.n_tasks > before + 5
    np.testing.assert_allclose(remote.mixing_, ICA(5, random_state=0).fit(X).mixing_, atol=1e-5)


@pytest.fixture
def read_both_ways(cluster, monkeypatch):
    """Checks that the cluster reads as one reader does, and returns the tables that it read in pieces."""

    def read(data, piece_bytes, **options):
        tables = set()

        def watched(intake, feed):
            further = pieces.read_in_pieces(intake, feed)
            tables.update([feed.table] if further else [])
            return further

        monkeypatch.setattr(pieces, "PIECE_BYTES", piece_bytes)
        monkeypatch.setattr(loading, "read_in_pieces", watched)
        local, remote = (
            ph.read(data, **options),
            ph.read(data, scheduler=cluster.scheduler_address, **options),
        )
        assert_same(local, remote)
        assert local.provenance == remote.provenance
        return tables

    return read


def lab_rows(count):
    return [f"{n % 70},2015-03-{13 + n % 15},test {n // 90},{n}.5" for n in range(count)]


def labs(folder, rows, ending="\n", encoding="utf-8", **others):
    return written(folder, labs=ending.join(["patient_id,date,test,value", *rows]).encode(encoding), **others)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("listed", [True, False])
def test_text_is_read_in_pieces(read_both_ways, tmp_path, ending, listed):
    rows = lab_rows(900)
    rows[5::200] = ["3,never,a,1", "", "patient_id,date,test,value", ",2015-03-20,a,1", "99,2015-03-20,a,1,2"]
    patients = {"patients": "patient_id\n" + "\n".join(map(str, range(69)))} if listed else {}
    assert read_both_ways(labs(tmp_path, rows, ending, "utf-8-sig", **patients), 4000) == {"labs"}


def test_workers_read_the_commands_files_from_any_folder(read_both_ways, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labs(tmp_path / "extract", [*lab_rows(600), *["1,23/04/2015,a,1"] * 400])
    assert read_both_ways("extract", 4000) == {"labs"}
    monkeypatch.setattr(pieces, "_stamps", lambda files: [(0, 0)] * len(files))  # here, and not on workers
    assert not read_both_ways("extract", 4000)


def test_a_decimal_comma_in_one_piece_alone_is_left_to_one_reader(read_both_ways, tmp_path):
    assert not read_both_ways(labs(tmp_path, [*lab_rows(600), *['1,2015-03-20,a,"1,5"'] * 600]), 4000)


def test_row_groups_and_small_files_are_read_in_pieces(read_both_ways, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "MOST_READS", 0.5)
    rows = pl.read_csv(labs(tmp_path / "text", lab_rows(3000)) / "labs.csv")
    (folder := tmp_path / "data" / "terms").mkdir(parents=True)
    rows.write_parquet(folder.parent / "labs.parquet", row_group_size=230)
    for number, part in enumerate(rows.select("patient_id", "date", term="test").iter_slices(70)):
        part.write_csv(folder / f"{number}.csv")
    assert read_both_ways(folder.parent, 5000) == {"labs", "terms"}


def test_every_table_is_read_in_pieces(read_both_ways, tmp_path):
    repeated = {
        name: text + text.partition("\n")[2] * 40 for name, text in CLINIC.items() if name != "patients"
    }
    found = read_both_ways(written(tmp_path, **CLINIC | repeated), 1500)
    assert found == set(repeated) - {"notes"}  # which have line breaks


@pytest.mark.parametrize(
    ("last", "encoding"),
    [
        ('1,2015-03-20,"a\n1,2015-03-20,b",2', "utf-8"),
        ("1,2015-03-20,µ,2", "cp1252"),
        ("1,2015-03-20,a,2", "utf-16"),
    ],
)
def test_text_that_cannot_be_cut_is_left_to_one_reader(read_both_ways, tmp_path, last, encoding):
    options = {"encoding": encoding} if encoding == "cp1252" else {}
    assert not read_both_ways(labs(tmp_path, [*lab_rows(500), last], encoding=encoding), 4000, **options)


def test_dates_that_only_another_piece_settles_are_left_to_one_reader(read_both_ways, tmp_path):
    assert not read_both_ways(labs(tmp_path, [*["1,03/04/2015,a,1"] * 900, "1,23/04/2015,a,1"]), 4000)


@pytest.mark.parametrize("bad", ["1,never,a,1", "1,04/23/2015,a,1"])
def test_an_error_is_the_local_one(cluster, monkeypatch, tmp_path, bad):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 4000)
    data, messages = labs(tmp_path, [*["1,23/04/2015,a,1"] * 700, *[bad] * 700]), set()
    for where in ({}, {"scheduler": cluster.scheduler_address}):
        with pytest.raises(InputError) as error:
            ph.read(data, **where)
        messages.add(str(error.value))
    assert len(messages) == 1


@pytest.mark.parametrize(
    "name", ["mimic4_demo", "mimic4_demo_meds", "omop_synthea27nj", "synthea_csv_small", "nafld"]
)
def test_other_layouts_are_read_in_pieces(read_both_ways, shared, tmp_path, name):
    data, mapping = shutil.copytree(shared / name, tmp_path / name, copy_function=shutil.copyfile), None
    for path in list(data.rglob("*.csv.gz")):  # which cannot be cut
        path.parent.chmod(0o700)
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    if (example := EXAMPLES / f"{name}.toml").exists():
        (mapping := tmp_path / "dataset.toml").write_text(example.read_text().replace(".csv.gz", ".csv"))
    assert read_both_ways(data, max(path.stat().st_size for path in data.rglob("*")) // 6, mapping=mapping)


class Killer(SchedulerPlugin):
    """Kills the worker that is handed a certain task."""

    def __init__(self, scheduler, processes, task):
        self.scheduler, self.processes, self.left = scheduler, processes, task

    def transition(self, key, start, finish, *args, **kwargs):
        self.left -= finish == "processing"
        if finish == "processing" and self.left == 0:
            os.kill(self.processes[self.scheduler.tasks[key].processing_on.address], signal.SIGKILL)


@contextmanager
def losing_a_worker(cluster, task):
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        processes = client.run(os.getpid)
        cluster.scheduler.add_plugin(Killer(cluster.scheduler, processes, task))
        yield
        assert set(client.run(os.getpid).values()) != set(processes.values())


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
def test_a_killed_worker_changes_nothing(extract, cluster):
    def topics(**where):
        return ph.topics(extract, topics=6, **where).patients

    local, before = topics(), cluster.scheduler.n_tasks
    topics(scheduler=cluster.scheduler_address)
    for task in (3, (cluster.scheduler.n_tasks - before) // 2):  # while reading, and half way
        with losing_a_worker(cluster, task):
            assert_same_tables(local, topics(scheduler=cluster.scheduler_address))
