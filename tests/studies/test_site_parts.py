"""Drift, and survival by subgroup, as a second site publishes them."""

import numpy as np
import polars as pl
import pytest

from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import InputError
from phenoloom.settings.study import StudySettings
from phenoloom.studies.parts.drift import add_drift, drift_findings
from phenoloom.studies.parts.survival import add_survival


def drift(saved, having, patients):
    names = [f"v{number}" for number in range(len(saved))]
    draft = Draft("topics", StudySettings())
    add_drift(
        draft,
        pl.DataFrame({"variable": names, "label": names, "saved_share": saved, "patients": having}),
        patients,
    )
    return draft.finish("apply", {})


def test_a_common_variable_that_almost_no_one_has_is_named_though_its_count_is_hidden():
    result = drift([0.9, 0.5], [3, 500], 1000)
    assert result.tables["drift"]["patients"].to_list() == [None, 500]
    [finding] = drift_findings(result)
    assert finding.tone == "caution" and "v0" in finding.text and "v1" not in finding.text


def test_chance_among_few_patients_is_not_called_drift():
    having = np.random.default_rng(0).binomial(24, 0.5, 100)
    assert not drift([0.5] * 100, having, 24).tables["drift"]["moved"].any()


def test_a_patient_who_lacks_the_one_universal_variable_is_scored_and_a_site_that_lacks_most_is_not():
    drift([1.0, 0.8, 0.8, 0.8], [0, 1, 1, 1], 1)
    with pytest.raises(InputError, match="v0 and v1"):
        drift([1.0, 0.8, 0.8], [0, 0, 80], 100)


def test_a_hazard_ratio_on_few_deaths_is_hidden_and_curves_share_their_times():
    random, group = np.random.default_rng(0), np.repeat([1, 2, 3], [900, 700, 100])
    died = np.where(group < 3, random.random(1700) < 0.5, np.arange(1700) >= 1697)
    people = pl.DataFrame(
        {
            "subgroup": group,
            "years": random.uniform(0.1, 9.9, 1700),
            "died": died,
            "age": random.uniform(40, 80, 1700),
        }
    )
    draft = Draft("topics", StudySettings())
    add_survival(draft, people.with_columns(sex=pl.lit("F")))
    assert draft.tables["hazard_ratios"]["hazard_ratio_low"].is_null().to_list() == [True, False, True]
    for curve in draft.tables["survival_curves"].partition_by("subgroup"):
        assert {0, 2, 4, 6, 8} <= set(curve["years"])


def test_a_curve_does_not_fall_to_zero_on_its_last_patient():
    years = np.tile(np.linspace(0.1, 9.9, 300), 2)
    people = pl.DataFrame(
        {"subgroup": np.repeat([1, 2], 300), "years": years, "died": np.arange(600) % 5 == 4}
    )
    draft = Draft("topics", StudySettings())
    add_survival(draft, people.with_columns(age=60.0, sex=pl.lit("F")))
    assert draft.tables["survival_curves"]["survival"].min() > 0.5
