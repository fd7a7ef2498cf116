"""The methods, as paragraphs for a paper, with this run's numbers."""

from phenoloom.evaluate.subgroups import LEAST_JACCARD, RESAMPLES
from phenoloom.results.data import ResultData
from phenoloom.studies.topics.patient_sections import landmark_text
from phenoloom.studies.topics.recurrence import RECURS
from phenoloom.studies.topics.together import LEAST_Z

PAPER = (
    "Wang Y, et al. Unsupervised machine learning for the discovery of latent disease clusters and patient "
    "subgroups using electronic health records. J Biomed Inform 2020;102:103364."
)
_MODELS = {
    "pdm": "the Poisson Dirichlet model (Wang et al. 2020), with negative-binomial counts and weights as rate ratios",
    "additive": "an additive Poisson factorisation with the expected counts as offset (after Wang et al. 2020)",
    "lda": "latent Dirichlet allocation (as in Wang et al. 2020)",
}
_GROUPINGS = {
    "ccs": "CCS, where they had a group",
    "ccsr": "CCSR, where they had a group",
    "none": "their own codes",
}


def methods(result: ResultData) -> list[str]:
    paragraphs = [_counts(result), _applied(result) if result.applied else _fit(result)]
    if "subgroup_choice" in result.tables:
        method = result.tables["subgroup_choice"].filter("chosen")["method"].item()
        paragraphs.append(
            "Patients were clustered on their topic shares by K-means, Ward's method and Birch. "
            f"Clusters were called stable if each had a mean Jaccard index of at least {LEAST_JACCARD} over "
            f"{RESAMPLES} bootstrap samples (Hennig 2007), and the topics recurred on average. Of stable clusterings "
            "with marked borders, we chose that with the largest gap over one Gaussian of the same covariance "
            "(Tibshirani et al. 2001); failing those, the best silhouette decided, stable clusterings first. No "
            f"outcome was used. The choice was {method} with "
            f"{result.metrics['subgroups']} subgroups."
        )
    if "hazard_ratios" in result.tables:
        paragraphs.append(
            f"Survival was compared from a landmark, {landmark_text(result)}. Eligibility and subgroup depended only "
            "on events up to it. The main test was the likelihood ratio for subgroup in a Cox model adjusted for sex "
            "and a natural spline of age; Kaplan-Meier curves and log-rank tests were not adjusted."
        )
    return paragraphs


def _counts(result: ResultData) -> str:
    counts, patients = result.facts["counts"], result.summary["cohort"]["patients"]
    occasions, exposure = (
        ("days", "person-years") if counts["unit"] == "years" else ("encounters", "encounters")
    )
    counted = "noted whether there was" if counts["once"] else f"counted the {occasions} with"
    text = (
        f"For {'each patient' if patients is None else f'each of {patients:,} patients'}, we {counted} "
        f"a diagnosis during follow-up in each of {counts['variables']:,} disease groups. Diagnoses were grouped "
        f"by {_GROUPINGS.get(counts['grouping'], counts['grouping'])}."
    )
    if counts["once"] and result.settings.get("count") == "auto":
        text += " Repeats were not counted, as they added nothing to the variance that the groups shared."
    if result.facts["model"] == "lda":
        return text
    fitted = (
        f"a Poisson regression for each group and sex on a 4-df spline of age, with log {exposure} as offset, fitted "
        f"to the {'cohort' if counts['once'] and not result.applied else 'whole source population'}"
    )
    rates = result.settings["rates"]
    source = {None: fitted, "local": fitted, "saved": "the rates of the original study"}.get(
        rates, "a table of rates by age and sex"
    )
    text += f" Expected counts came from {source}."
    if counts["once"]:
        text += (
            " They were turned into chances of at least one event, scaled to each patient's number of groups."
        )
    return text


def _applied(result: ResultData) -> str:
    return (
        f"The {result.metrics['factors']} topics of {_MODELS[result.facts['model']]} were held fixed, and each "
        "patient's shares were estimated from their own counts. Any subgroup is the one with the nearest saved centre."
    )


def _fit(result: ResultData) -> str:
    settings, metrics = result.settings, result.metrics
    text = f"We fitted {metrics['factors']} topics by {_MODELS[result.facts['model']]}"
    text += f", keeping the best of {settings['starts']} starts."
    if settings["split"] != "random":
        text += " Held-out patients took no part in the rates, topics or subgroup centres, and were scored afterwards."
    if "topic_choice" in result.tables:
        tried = result.tables["topic_choice"]["topics"].to_list()
        text += (
            f" That number was chosen from {tried[0]} to {tried[-1]} by the likelihood of held-out counts and the "
            "agreement of restarts."
        )
    if "gibbs" in result.facts:
        text += (
            f" Credible intervals came from Gibbs sampling (chains: {settings['chains']}, each of "
            f"{settings['draws']:,} draws after a burn-in of {settings['burn_in']:,}; highest split "
            f"R-hat {metrics['r_hat']:.2f})."
        )
    if "recurrence" in metrics:
        text += (
            " The model was fitted again to two disjoint halves of the patients; a topic recurred where its two "
            f"counterparts correlated at {RECURS} or more, provided that topics from one half predicted which "
            f"diseases met in the other (z ≥ {LEAST_Z:g}). Topics that recurred: {metrics['stable_factors']}."
        )
    return text
