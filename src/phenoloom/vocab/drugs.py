"""A drug's name, without its dose, form or route."""

import re
from functools import lru_cache

_NUMBER = r"(?:\d[\d,]*(?:\.\d+)?|\.\d+)"
_UNITS = (
    "mg|mcg|[µμu]g|ng|gm?|grams?|(?:milli|micro)grams?|kg|ml|cc|l|meq|mmol|units?|unt|iu|u|million|hrs?|h|"
    "hours?|min|days?|actuat(?:ion)?|dose|m2"
)
# 500 mg, 0.9%, 5mg-325mg, 10 MG/5 ML, 0.12/0.015 MG per 24HR, 1:1000, U-500. It never starts inside B12.
_DOSE = re.compile(
    rf"(?<![a-z\d.]){_NUMBER}(?:\s*[-/]\s*{_NUMBER}){{0,3}}\s*(?:%|(?:{_UNITS})\b)"
    rf"(?:\s*(?:/|per)\s*{_NUMBER}?\s*(?:{_UNITS})\b)*|\b\d+:\d+|\bu-?\d00\b|\bnda\d+"
)
# A dose that touches the name, as in metformin500mg.
_GLUED_DOSE = re.compile(rf"(?<=[a-z]{{3}})(?={_NUMBER}(?:{_UNITS})\b)")
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\*nf\*")
# Names that end in a number of their own, however it is joined on.
_NUMBERED_NAME = re.compile(
    rf"\b(vitamin [bdk]|omega|factor|coenzyme q|interleukin|drug|medication|agent)[ -](\d{{1,3}})\b"
    rf"(?![.,]\d|\s*(?:{_UNITS})\b)"
)
_FORMS = frozenset(
    """tablet tablets tab tabs capsule capsules cap caps caplet softgel pill solution soln sol suspension susp
    syrup elixir liquid injection injectable inj infusion drip bolus premix syringe prefilled auto-injector
    injector pen vial ampule ampoule bag cream ointment oint gel jelly lotion foam paste powder dry granules
    packet sachet patch film spray drops drop inhaler inhaled inhalant inhalation inh aerosol metered dose mdi hfa neb
    nebulizer nebuliser diskus suppository supp supps enema lozenge wafer rinse flush sprinkles implant ring
    system pack kit drug chewable disintegrating odt effervescent coated film-coated enteric enteric-coated ec
    extended delayed sustained immediate controlled modified prolonged release extended-release
    delayed-release modified-release er e.r xl xr sr cr dr ir la ds ss mr viscous pca pf
    oral orally po mouth iv i.v ivpb intravenous im intramuscular sc sq subq subcut subcutaneous sl sublingual
    buccal pr rectal vaginal vag topical transdermal nasal intranasal ophthalmic ophth eye otic ear mucosal
    intrauterine epidural daily once twice nightly bid tid qid qd od bd tds qds qhs qam prn stat""".split()
)
_SALTS = frozenset(
    """hydrochloride hcl dihydrochloride hydrobromide bromide sodium sod na potassium calcium magnesium sulfate
    sulphate bisulfate phosphate acetate citrate tartrate bitartrate succinate succ maleate mesylate besylate
    besilate fumarate oxalate hyclate monohydrate monohyd trihydrate propionate xinafoate gluconate""".split()
)
# After these, what would be a salt is the drug: sodium citrate is not sodium acetate.
_MINERALS = frozenset(
    "sodium potassium calcium magnesium ferrous ferric iron zinc aluminum aluminium barium copper".split()
)
_LINKS = frozenset("by per for in to as x".split())


def _is_mineral_salt(words: list[str]) -> bool:
    return words[0] in _MINERALS and len(words) == 2


def _ingredient(text: str) -> str:
    words = [word for word in (word.strip(".,_*-:;") for word in text.split()) if word]
    words = [word for word in words if word not in _FORMS and not re.fullmatch(r"[\d.,-]+|q\d+h?", word)]
    while len(words) > 1 and words[-1] in _LINKS:
        words.pop()
    while len(words) > 1 and words[-1] in _SALTS and not _is_mineral_salt(words):
        words.pop()
    return " ".join(words)


@lru_cache(maxsize=262_144)
def drug_name(text: str) -> str:
    """`24 HR Metformin hydrochloride 500 MG Oral Tablet` is `metformin`. Ingredients are joined by `/`.

    A name that is nothing but a form, such as `Syringe`, stays.
    """
    written = " ".join(text.lower().split())
    name = _NUMBERED_NAME.sub(r"\1\2", written)
    if name.startswith("{"):  # RxNorm's pack: {21 (a 1 MG Oral Tablet) / 7 (b 1 MG Oral Tablet) } Pack
        name = "/".join(re.findall(r"\(([^()]*)\)", name)).replace("inert ingredients", "")
    name = _DOSE.sub(" ", _GLUED_DOSE.sub(" ", name))
    for candidate in (_BRACKETED.sub(" ", name), re.sub(r"[()\[\]]", " ", name)):
        parts = re.split(r"\bw/|[/+&]|\bwith\b", candidate.partition(" - ")[0].replace("--", "-"))
        if ingredients := [ingredient for part in parts if (ingredient := _ingredient(part))]:
            return "/".join(dict.fromkeys(ingredients))
    return " ".join(_BRACKETED.sub(" ", name).split()) or written


def names_drug(name: str, wanted: str) -> bool:
    """Whether one `drug_name` holds another as whole words: a combination names each of its ingredients."""
    return all(re.search(rf"(?<!\w){re.escape(part)}(?!\w)", name) for part in wanted.split("/"))
