"""Small extracts for the tests of reading."""

from functools import cache
from pathlib import Path

from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.read import read

# Invented patients, with every table and column of the plain layout.
CLINIC = {
    "patients": """\
patient_id,birth_date,sex,race,death_date,start_date,end_date,bmi,site,smoker
101,1950-01-23,F,White,,2010-01-15,2020-12-31,27.5,Zürich,true
102,1941-11-03,M,Black,2019-06-20,2011-03-02,2019-06-20,31.25,North,false
103,1962-07-14,F,Asian,,2012-05-28,2020-12-31,,North,true
104,1938-02-09,M,White,2018-02-17,2010-09-30,2018-02-17,22.1,"South, East",false
""",
    "visits": """\
patient_id,visit_id,start,end,kind,died,cost
101,9001,2015-03-14 08:30:00,2015-03-18 14:00:00,inpatient,0,1234.5
102,9002,2019-06-13 22:10:00,2019-06-20 03:45:00,icu,1,18250.75
103,9003,2016-01-05 10:00:00,2016-01-05 11:00:00,outpatient,0,80
""",
    "diagnoses": """\
patient_id,date,code,system,visit_id
101,2015-03-18,I50.9,ICD10CM,9001
102,2014-06-20,428.0,ICD9CM,9002
103,2016-01-05,F32.9,ICD10CM,
104,2013-10-02,038.9,ICD9CM,
104,2013-11-25,250.00,ICD9CM,
""",
    "procedures": """\
patient_id,date,code,system
101,2015-03-15,38.93,ICD9CM
102,2019-06-14,99213,CPT
103,2016-01-05,0DTJ4ZZ,ICD10PCS
""",
    "labs": """\
patient_id,date,test,value,comparator,unit,low,high,flag
101,2015-03-14 09:00:00,creatinine,88.4,,µmol/L,45,90,normal
101,2015-03-15 09:00:00,base excess,-3.5,,mmol/L,-2,2,low
102,2019-06-14 01:30:00,troponin,0.01,<,ng/mL,0,0.04,
103,2016-01-05 10:20:00,ferritin,1250.5,,ng/mL,15,200,high
104,2013-10-02 16:00:00,"urea, serum",7,,mmol/L,2.5,7.8,normal
""",
    "medications": """\
patient_id,date,drug,end
101,2015-03-18,furosemide 40 mg,2015-09-18
102,2014-06-20,metformin,
104,2013-11-25,insulin glargine,2014-01-02
""",
    "notes": """\
patient_id,date,text
101,2015-03-18,"Short of breath, no fever."
102,2019-06-14,"Sjögren's. Says ""fine"".
Plan: review."
103,2016-01-05,Low mood.
""",
    "terms": """\
patient_id,date,term,sentiment,family_member,occurrence_date
101,2015-03-18,fever,negative,,
102,2019-06-14,gout,present,mother,2001-04-25
103,2016-01-05,low mood,possible,,
""",
}


def written(folder, **files):
    """A folder of files. `labs="..."` is labs.csv, and `dataset="..."` is dataset.toml."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        path = folder / ("dataset.toml" if name == "dataset" else f"{name}.csv")
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def read_with(data, **options):
    return read(data, ReadSettings(**options))


@cache
def sample(folder):
    """A public dataset, read once for all tests, and by its mapping in examples/ where it has one."""
    mapping = Path(__file__).parents[1] / "examples" / f"{folder.name}.toml"
    return read_with(folder, mapping=mapping if mapping.exists() else None)


def cells(records, table, *columns):
    """A table's rows by patient, then in the store's order; one column gives plain values."""
    rows = records.patients if table == "patients" else records.table(table)
    rows = rows.sort("patient_id", maintain_order=True).select(columns)
    return rows.rows() if len(columns) > 1 else rows.to_series().to_list()


def reasons(counts):
    return {count.reason: count.rows for count in counts}
