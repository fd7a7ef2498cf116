"""The patients met so far, and the key of each."""

import polars as pl

from phenoloom.runtime.seeds import text_keys


def keys_of(ids: pl.Series) -> pl.Series:
    return pl.Series("key", text_keys(ids.to_list()))


class Roster:
    """Ids are looked up as an Enum, whose hash table is built once and not for each batch."""

    def __init__(self) -> None:
        self.ids = pl.Series("patient_id", [], pl.String)
        self._keys = keys_of(self.ids)
        self._places = pl.Enum(self.ids)

    def add(self, ids: pl.Series, keys: pl.Series | None = None) -> None:
        """Add ids that are distinct and new."""
        self.ids = pl.concat([self.ids, ids], rechunk=True)
        self._keys = pl.concat([self._keys, keys_of(ids) if keys is None else keys], rechunk=True)
        self._places = pl.Enum(self.ids)

    def keys(self, ids: pl.Series) -> pl.Series:
        """Null for an id that is not listed."""
        return self._keys.gather(ids.cast(self._places, strict=False).to_physical())
