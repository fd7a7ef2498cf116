import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.interpolate import CubicSpline

from phenoloom.features.counts import AGES, STRATA, Counted
from phenoloom.features.expected import fit_rates
from phenoloom.features.rate_table import RateTable, as_table
from phenoloom.runtime.errors import InputError
from phenoloom.vocab.grouping import Grouping
from tests.extracts import read_with
from tests.planted_counts import plant
from tests.planted_diagnoses import as_tables, disease_groups


@pytest.fixture(scope="module")
def population():
    planted = plant(600, 8, 1, total=60)
    planted.counts[planted.male, 0] = 0
    planted.counts[np.flatnonzero(planted.male)[3:], 1] = 0
    tables = as_tables(planted)
    records = read_with(tables)
    counted = Counted.of(records, Grouping("ccs"), "years").only(disease_groups(8)["variable"].to_list())
    counts = counted.first(len(records))
    return tables, records, counts, fit_rates(counts, 11)


@pytest.mark.parametrize("sex", ["F", "M"])
def test_expected_counts_agree_with_statsmodels(population, sex):
    """The oracle makes its own person-years, a day at a time, and its own spline."""
    tables, records, counts, rates = population
    age = ((pl.col("date") - pl.col("birth_date")).dt.total_days() / 365.25).floor().alias("age")
    people = tables["patients"].filter(sex=sex)
    days = (
        people.with_columns(date=pl.date_ranges("start_date", "end_date"))
        .explode("date")
        .select("patient_id", age)
    )
    years = days.group_by("age").agg(years=pl.len() / 365.25).sort("age")
    middles = days["age"].to_numpy() + 0.5
    knots = np.quantile(middles, np.linspace(0.05, 0.95, 5)).round()

    basis, at = CubicSpline(knots, np.eye(5), bc_type="natural"), years["age"].to_numpy() + 0.5
    inside = at.clip(knots[0], knots[-1])
    design = basis(inside) + (at - inside)[:, None] * basis(inside, 1)
    ours = records.patients.select("patient_id").hstack(
        pl.DataFrame(counts.exposure @ rates, counts.variables)
    )
    for code, variable in disease_groups(8).tail(6).iter_rows():
        events = tables["diagnoses"].filter(code=code).join(people, on="patient_id").group_by(age).len()
        cells = years.join(events, on="age", how="left", maintain_order="left").fill_null(0)
        fit = sm.GLM(
            cells["len"].to_numpy(), design, sm.families.Poisson(), exposure=cells["years"].to_numpy()
        ).fit()
        daily = cells.select("age", rate=pl.Series(fit.mu) / pl.col("years") / 365.25)
        theirs = (
            days.join(daily, on="age")
            .group_by("patient_id")
            .agg(pl.col("rate").sum())
            .join(ours, on="patient_id")
        )
        assert theirs[variable].to_numpy() == pytest.approx(theirs["rate"].to_numpy(), rel=0.03)


def test_a_sex_that_never_has_a_disease_expects_none(population):
    rates = population[3].reshape(*STRATA, -1)
    assert not rates[1, :, 0].any()
    assert rates[0, :, 0].all()


def test_a_few_patients_get_no_curve_of_their_own(population):
    rates = population[3].reshape(*STRATA, -1)
    ratio = rates[1, :, 1] / rates[2, :, 1]
    assert np.ptp(ratio) < 1e-6 and np.log2(ratio[0]) == pytest.approx(round(np.log2(ratio[0])))


def test_the_rates_do_not_show_the_age_of_the_youngest_or_the_oldest():
    planted = plant(600, 8, 1, total=60)
    planted.age[:4], planted.age[4:8] = 5, 98
    counts = Counted.of(read_with(as_tables(planted)), Grouping("ccs"), "years").totals
    ages = as_table(fit_rates(counts, 11), counts.variables, "years").filter(pl.col("age") > 0)["age"]
    assert (ages.min(), ages.max()) == (41, 99)


def test_the_published_rates_read_back_as_a_rate_table(population, tmp_path):
    _, _, counts, rates = population
    as_table(rates, counts.variables, "years").write_csv(tmp_path / "rates.csv")
    again = RateTable.read(tmp_path / "rates.csv", "ccs").rates(counts.variables)
    assert again.reshape(*STRATA, -1)[:2, :AGES] == pytest.approx(
        rates.reshape(*STRATA, -1)[:2, :AGES], rel=1e-3
    )


def test_a_band_of_age_holds_until_the_next(tmp_path):
    (tmp_path / "rates.csv").write_text("variable,sex,age,rate\n206,F,50-64,0.1\n206,F,65+,0.3\n98,,0,2\n")
    rates = RateTable.read(tmp_path / "rates.csv", "ccs").rates(["ccs:206", "ccs:98"]).reshape(*STRATA, -1)
    assert rates[0, [40, 64, 65, 100], 0] == pytest.approx([0.1, 0.1, 0.3, 0.3])
    assert not rates[1, :, 0].any()
    assert (rates[:, :, 1] == 2).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variable,sex,age\n206,F,50", "needs a column rate"),
        ("variable,sex,age,rate\n206,2,50,1", "column sex, data row 1"),
        ("variable,sex,age,rate\n206,F,50,1\n206,F,old,1", "column age, data row 2"),
        ("variable,sex,age,rate\n206,F,50,-1", "column rate, data row 1"),
        ("variable,sex,age,rate\n206,F,50,1\nccs:206,f,50-54,2", "an earlier row"),
    ],
)
def test_a_bad_rate_table_is_refused_by_place(tmp_path, text, message):
    (tmp_path / "rates.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        RateTable.read(tmp_path / "rates.csv", "ccs")
