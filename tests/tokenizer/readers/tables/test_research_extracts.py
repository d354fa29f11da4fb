"""What mappings can say of research extracts, and reading in parts."""

import tomllib
from datetime import datetime

import pytest
from builders import rows

from tokenizer.errors import InputError, UnknownTablesError

EICU = {
    "patient": "patientunitstayid,patienthealthsystemstayid,gender,hospitaladmitoffset,uniquepid\n"
    "11,1,Female,-60,002-1\n12,1,Female,-1500,002-1\n13,2,Male,0,002-2\n",
    "lab": "labid,patientunitstayid,labresultoffset,labname,labresult\n1,11,-30,K,4.1\n2,12,60,K,3.2\n3,13,5,K,5\n",
}


def test_a_wide_file_for_each_patient_with_a_flag_that_counts_once(read):
    mapping = r"""
        [[tables]]
        patient = { path = 'p(\d+)\.' }
        age = "Age"
        time = { by = "Time", unit = "hours" }
        columns.HR = { code = "HR" }
        columns.Sepsis = { code = "ICD10CM/A41.9", kind = "condition", once = true }
    """
    header = "Time|HR|Age|Sepsis\n"
    extract = read(mapping, p001=f"{header}1|80|60|0\n25:30|NaN|60|1\n26|99|60|1\n", p002=f"{header}1|70|50|0\n")
    assert rows(extract, "observation", "subject_id", "numeric_value") == [("1", 80), ("1", 99), ("2", 70)]
    assert rows(extract, "condition", "subject_id", "time") == [("1", datetime(2000, 1, 2, 1, 30))]
    assert len(rows(extract, "birth", "time")) == 2


def test_offsets_that_nest_and_run_backwards_through_two_lookups(read):
    mapping = """
        lookups.unit = { file = "patient", key = "patientunitstayid" }
        lookups.stay = { file = "stays", key = "id" }
        [[tables]]
        file = "lab"
        patient = "unit(patientunitstayid).uniquepid"
        code = "labname"
        [tables.time]
        by = "labresultoffset"
        unit = "minutes"
        [tables.time.after]
        after = "stay(unit(patientunitstayid).patienthealthsystemstayid).admitted"
        by = "unit(patientunitstayid).hospitaladmitoffset"
        unit = "minutes"
        backwards = true
    """
    extract = read(mapping, stays="id,admitted\n1,2014-05-01 08:00\n2,2015-01-02 08:00\n", **EICU)
    assert rows(extract, "observation", "subject_id", "time") == [
        ("002-1", datetime(2014, 5, 1, 8, 30)),
        ("002-1", datetime(2014, 5, 2, 10)),
        ("002-2", datetime(2015, 1, 2, 8, 5)),
    ]
    assert not extract.warnings


def test_the_starter_takes_the_person_and_a_stay_is_refused_where_the_person_is_known(read):
    with pytest.raises(UnknownTablesError) as refused:
        read(**EICU)
    patients = [table["patient"] for table in tomllib.loads(refused.value.starter)["tables"]]
    assert patients == ["patientunitstayid(patientunitstayid).uniquepid", "uniquepid"]
    by_stay = '[[tables]]\npatient = "patientunitstayid"\n'
    with pytest.raises(InputError, match="3 patients by patientunitstayid are 2 by uniquepid"):
        read(by_stay + 'sex = "gender"', patient=EICU["patient"])
    with pytest.raises(InputError, match=r"patient\.csv says whose each is.* from uniquepid"):
        read(by_stay + 'code = "labname"', **EICU)
    [warning] = read(by_stay + 'code = "labname"', lab=EICU["lab"]).warnings
    assert "patientunitstayid, which looks like the id of a stay" in warning


@pytest.mark.parametrize(
    ("split", "names"),
    [('dx = ";", name = "/"', ["A", "B", "C", None, None]), ('dx = ";"', [None, None, "C", None, None])],
)
def test_several_codes_in_one_cell_never_take_each_others_names(read, split, names):
    mapping = (
        f'[[tables]]\npatient="id"\ntime="at"\nkind="condition"\ncode="X/{{dx}}"\ndisplay="name"\nsplit={{{split}}}'
    )
    extract = read(mapping, dx="id,at,dx,name\n1,2020,a; b,A/B\n1,2021,c,C\n1,2022,d;e,D\n1,2023,,\n")
    assert rows(extract, "condition", "code", "display") == [(f"X/{c}", n) for c, n in zip("abcde", names, strict=True)]


def test_a_later_export_corrects_and_deletes_rows(read):
    exports = {
        "full": "id,row,at,code,value,changed\n1,1,2020,K,41,2020-01-01\n1,2,2020,NA,140,2020-01-01\n1,3,2020,CL,99,\n",
        "since": "id,row,at,code,value,changed,gone\n1,1,2020,K,4.1,2021-01-01,0\n1,2,,,,2021-01-01,1\n",
    }
    mapping = 'optional = true\n[[tables]]\npatient="id"\ntime="at"\ncode="code"\nvalue="value"\nrow_id="row"\n'
    extract = read(mapping + 'updated="changed"\nunless={gone=[1]}', **exports)
    assert rows(extract, "observation", "code", "numeric_value") == [("CL", 99), ("K", 4.1)] and not extract.warnings
    assert "different rows of one patient share their row" in read(mapping, **exports).warnings[0]


def test_parts_give_what_the_whole_gives(read, monkeypatch):
    """Only the last row tells the order of day and month, and the decimal mark."""
    tables = {
        "patients": "patient_id;sex\n" + "".join(f"{n};F\n" for n in range(12)),
        "labs": "patient_id;time;code;value\n"
        + "".join(f"{n % 7};0{n // 7 + 1}/04/2020;K;1,125\n" for n in range(14))
        + "99;01/04/2020;K;1\n9;25/04/2020;K;1,5\n",
    }
    whole = read(**tables)
    monkeypatch.setattr("tokenizer.extract.parts.PART_ROWS", 8)
    monkeypatch.setattr("tokenizer.readers.tables.sources.sheet.ROWS_PER_CHUNK", 3)
    cut = read(**tables)
    assert len(cut.parts.loaders) > 2 and cut.fingerprint() == whole.fingerprint() and cut.skipped == whole.skipped
    assert rows(cut, "observation", "time", "numeric_value")[0] == (datetime(2020, 4, 1), 1.125)
