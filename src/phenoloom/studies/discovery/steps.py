"""Running the studies one after another, so that one's failure does not lose the others."""

import sys
import traceback
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import select
from phenoloom.cohorts.splits import with_splits
from phenoloom.records.store import Records
from phenoloom.results.disclosure import hide_near, is_small
from phenoloom.results.draft import Draft, cohort_summary
from phenoloom.runtime.errors import InputError, Unsupported, suggestion
from phenoloom.runtime.progress import step
from phenoloom.runtime.shards import working
from phenoloom.settings.commands import COMMANDS, STUDIES
from phenoloom.settings.discover import DiscoverSettings
from phenoloom.sources.extract import squashed
from phenoloom.studies.discovery.overlap import overlap
from phenoloom.studies.pages import own_page
from phenoloom.studies.parts.audit import add_audit
from phenoloom.studies.result import Result
from phenoloom.studies.running import finished, read_for, run_study
from phenoloom.studies.screen.outcome import Outcome
from phenoloom.vocab.code_sets import is_code_list


def discover(data: Any, settings: DiscoverSettings) -> Result:
    chosen = _study_settings(settings)
    with working(settings):
        records = read_for("screen", data, settings)  # Screen reads what the others do, and a wide table.
        draft = Draft("discover", settings, records)
        # Options that are wrong for every study stop the run here.
        cohort = select(records, settings)
        with_splits(cohort.records, settings)
        draft.attrition(cohort.attrition)
        if settings.outcome and _is_column(settings.outcome, records):
            del chosen["onset"]
            draft.leave_out("onset", "The outcome is a column, and onset needs a diagnosis with a date.")
        elif settings.outcome:
            Outcome.named(settings.outcome, records, settings)
        studies = {
            name: result for name in chosen if (result := _attempt(name, records, chosen[name], draft))
        }
        if not settings.dry_run:
            add_audit(draft, records, tuple(records.provenance.events))
            draft.table("overlap", overlap(studies, records, settings.min_cell))
    studies = _safe_together(draft, studies)
    draft.metrics = {name: result.metrics for name, result in studies.items()}
    return Result.of(finished(draft, "discover"), studies)


def _safe_together(draft: Draft, studies: dict[str, Result]) -> dict[str, Result]:
    """What one attrition table hides, another must not show. A study's own size stays: its tables add up to it."""
    tables = [draft.tables["attrition"], *(each.tables["attrition"] for each in studies.values())]
    counts = pl.concat(table["patients"] for table in tables).drop_nulls().to_numpy()
    draft.tables["attrition"] = hide_near(tables[0], counts, draft.min_cell, keep_last=False)
    safe = {}
    for (name, result), table in zip(studies.items(), tables[1:], strict=True):
        own = {**result.tables, "attrition": hide_near(table, counts, draft.min_cell, keep_last=True)}
        safe[name] = replace(result, tables=own, summary={**result.summary, "cohort": cohort_summary(own)})
    sizes = np.array([size for each in safe.values() if (size := each.summary["cohort"]["patients"])])
    if is_small(np.abs(sizes[:, None] - sizes), draft.min_cell).any():
        draft.warn(
            f"Two of the studies' cohorts differ in size by fewer than {draft.min_cell} patients, so together they "
            "show a small count. Tell your disclosure officer, or release only one of the two."
        )
    return safe


def _study_settings(settings: DiscoverSettings) -> dict[str, Any]:
    for name in settings.studies.keys() - STUDIES:
        raise InputError(f"There is no study {name!r} to set options for.{suggestion(name, STUDIES)}")
    chosen = {}
    for name in STUDIES:
        kind = COMMANDS[name].settings()
        shared = settings.shared_with(kind)
        if name not in ("screen", "onset") or settings.outcome is None:
            shared.pop("outcome", None)
        # The scheduler's connection is already open around all the studies.
        chosen[name] = kind.check({**shared, "scheduler": None, **settings.studies.get(name, {})})
    return chosen


def _is_column(outcome: str, records: Records) -> bool:
    """Screen adds `died`, for death in the admission."""
    return squashed(outcome) in {"died", *map(squashed, records.extras())} and not is_code_list(outcome)


def _attempt(name: str, records: Records, settings: Any, draft: Draft) -> Result | None:
    step(f"Study: {name}")
    try:
        result = run_study(name, records, settings)
        own_page(result)  # A report that cannot be made must fail here, and not while all are being saved.
        return result
    except Unsupported as reason:
        step(f"Skipped {name}. {reason}")
        draft.leave_out(name, str(reason))
    except InputError as error:
        # Its message may quote the data, so it stays off the report.
        print(f"phenoloom: skipped {name}. {error}", file=sys.stderr)
        draft.leave_out(name, f"It refused its input or options. Run `phenoloom {name}` to see why.")
    except OSError:
        raise
    except Exception:
        traceback.print_exc()
        draft.facts.setdefault("failed", []).append(name)
        draft.leave_out(
            name, f"It failed through a fault in phenoloom. Run `phenoloom {name}` for the details."
        )
    return None
