"""A result as its user holds it: the data, and the report that is drawn from it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from html import escape
from os import PathLike
from pathlib import Path

from phenoloom.report.render import Rendered, render
from phenoloom.results.data import ResultData
from phenoloom.results.folder import is_edited, is_result, read_folder, write_folder
from phenoloom.results.formats import damaged
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.progress import step
from phenoloom.runtime.staging import check_folder, protect_inputs, staged_file, staged_folder
from phenoloom.settings.commands import STUDIES
from phenoloom.studies.pages import full_page


@dataclass(frozen=True, repr=False)
class Result(ResultData):
    """`tables`, `metrics` and `summary` may leave the hospital; `scores` and `patients` may not."""

    # The results of `discover`'s studies, by name.
    studies: Mapping[str, Result] = field(default_factory=dict)
    # Where it was loaded from, for the study files of results that are made from it.
    folder: Path | None = None

    @classmethod
    def of(cls, data: ResultData, studies: Mapping[str, Result] | None = None) -> Result:
        return cls(data.summary, data.tables, data.names, data.model, data.patients, studies or {})

    @classmethod
    def load(cls, folder: Path, patients: bool = True) -> Result:
        data = read_folder(folder, patients)
        studies = {name: cls.load(folder / name, patients) for name in STUDIES if (folder / name).is_dir()}
        return replace(cls.of(data, studies), folder=folder.resolve())

    @contextmanager
    def blamed_if_edited(self) -> Iterator[None]:
        """A result whose summary or tables were edited may still serve. Where it does not, say why."""
        try:
            yield
        except InputError, OSError, MemoryError:
            raise
        except Exception:
            for result in (self, *self.studies.values()):
                if result.folder is not None and is_edited(result.folder):
                    raise damaged(
                        result.folder, "its summary or tables have changed since it was saved"
                    ) from None
            raise

    def __repr__(self) -> str:
        return f"<Result of {self.summary['command']}: {self.metrics}; tables: {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self.html())}" style="width:100%;height:48rem;border:0"></iframe>'

    def html(self) -> str:
        """The report, as one page that works offline."""
        return self._render().html

    def rename(self, **names: Mapping[int, str]) -> Result:
        """The same result under other names, as in `rename(factor={1: "Frailty"}, subgroup={2: "Well"})`."""
        if unknown := set(names) - set(self.names):
            raise InputError(f"This result names {list(self.names)}, and not {sorted(unknown)}.")
        return replace(self, names={kind: {**old, **names.get(kind, {})} for kind, old in self.names.items()})

    def save(self, out: str | PathLike[str], overwrite: bool = False) -> Path:
        """Write the result's folder, whole or not at all, and return the report's path."""
        check_destination(Path(out), overwrite, *self.summary["inputs"].values(), *self.settings.values())
        with staged_folder(Path(out), overwrite, is_result) as folder:
            self.write(folder)
        return Path(out) / "report.html"

    def write(self, folder: Path) -> None:
        """Fill a folder. `save` is the safe way to call this."""
        write_folder(self, folder)
        self._draw(folder)
        for name, study in self.studies.items():
            (folder / name).mkdir()
            study.write(folder / name)

    def redraw(self, folder: Path) -> None:
        """Replace the report and figures in the result's folder."""
        self._draw(folder)
        for name, study in self.studies.items():
            study.redraw(folder / name)

    def _render(self) -> Rendered:
        with self.blamed_if_edited():
            return render(full_page(self, self.studies))

    def _draw(self, folder: Path) -> None:
        step(f"Drawing the {self.study} report")
        html, figures = self._render()
        files = {f"figures/{name}.svg": drawn for name, drawn in figures.items()} | {"report.html": html}
        for name, text in files.items():
            with staged_file(folder / name, overwrite=True) as path:
                path.write_text(text, encoding="utf-8")


def check_destination(out: Path, overwrite: bool, *inputs: object) -> None:
    """Refuse a folder that cannot take a result, or whose replacement would take an input with it."""
    check_folder(out, overwrite, is_result)
    protect_inputs(out, *inputs)
