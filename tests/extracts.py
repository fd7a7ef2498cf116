"""Small extracts for the tests of reading."""

from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.read import read


def written(folder, **files):
    """A folder of files. `labs="..."` is labs.csv, and `dataset="..."` is dataset.toml."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        path = folder / ("dataset.toml" if name == "dataset" else f"{name}.csv")
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def read_with(data, **options):
    return read(data, ReadSettings(**options))


def cells(records, table, *columns):
    """A table's rows by patient, then in the store's order; one column gives plain values."""
    rows = records.patients if table == "patients" else records.table(table)
    rows = rows.sort("patient_id", maintain_order=True).select(columns)
    return rows.rows() if len(columns) > 1 else rows.to_series().to_list()


def reasons(counts):
    return {count.reason: count.rows for count in counts}
