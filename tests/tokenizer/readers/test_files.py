import gzip
import io
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
from builders import patient, write_meds, write_ndjson

from tokenizer.errors import InputError
from tokenizer.readers import files, tidy
from tokenizer.readers.detect import read_extract
from tokenizer.readers.files import extract_files

TABLE = "patient_id,time,code\n1,2020-01-01,X\n1,2020-01-02,X\n1,2020-01-03,X\n"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Where archives are unpacked. Nothing may stay there, whatever happens."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not any(folder.iterdir())


@pytest.mark.parametrize("packing", ["zip", "xztar"])
def test_an_archive_of_any_format_reads_as_its_folder(tmp_path, packing):
    (tmp_path / "table").mkdir()
    (tmp_path / "table" / "events.csv").write_text(TABLE)
    meds = write_meds(tmp_path / "meds", [(1, 0, "X", None)], subject_splits={"subject_id": [1], "split": ["train"]})
    for folder in (tmp_path / "table", write_ndjson(tmp_path / "fhir", patient()), meds):
        archive = tmp_path / shutil.make_archive(str(folder), packing, tmp_path, folder.name)
        packed, plain = read_extract(archive), read_extract(folder)
        assert (packed.fingerprint(), packed.training_ids) == (plain.fingerprint(), plain.training_ids)


def test_members_lie_in_a_private_folder_and_messages_name_the_archive(tmp_path, scratch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("in/cut.ndjson", '{"resourceType": "Patient"}\n{"re')
    with files.extract_files(tmp_path / "a.zip"):
        assert [folder.stat().st_mode & 0o777 for folder in scratch.iterdir()] == [0o700]
    with pytest.raises(InputError, match=r"a\.zip:in/cut\.ndjson, line 2"):
        read_extract(tmp_path / "a.zip")


def test_a_member_cannot_leave_the_folder(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../../../escaped.csv"), io.BytesIO())
    with pytest.raises(InputError, match="lies outside"):
        read_extract(tmp_path / "a.tar")
    assert not (tmp_path / "escaped.csv").exists()


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.csv.gz"])
def test_what_unpacks_to_too_much_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "_ALWAYS_UNPACKED", 1000)
    (tmp_path / "events.csv").write_text(content := TABLE + (" " * 999 + "\n") * 5000)
    if name == "a.csv.gz":
        (tmp_path / name).write_bytes(gzip.compress(content.encode()))
    else:
        shutil.make_archive(str(tmp_path / "a"), "zip" if name == "a.zip" else "gztar", tmp_path, "events.csv")
    with pytest.raises(InputError, match="unpacks to more than 250 times"):
        read_extract(tmp_path / name)


@pytest.mark.parametrize("packing", ["zip", "tar"])
def test_an_archive_of_too_many_files_is_refused(tmp_path, monkeypatch, packing):
    (tmp_path / "in").mkdir()
    for number in range(5):
        (tmp_path / "in" / f"{number}.csv").write_text(TABLE)
    archive = tmp_path / shutil.make_archive(str(tmp_path / "a"), packing, tmp_path / "in")
    assert read_extract(archive).events.height
    monkeypatch.setattr(files, "MAX_MEMBERS", 4)
    with pytest.raises(InputError, match="or 4 files"):
        read_extract(archive)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", TABLE + "x" * 6000, "line 5, is over"),
        ("a.ndjson", '{"resourceType": "Patient"}\n' + " " * 6000, "line 2, is over"),
        ("a.json", '{"resourceType": "Patient",\n' + "\n" * 6000, "one document of over"),
        ("a.json", "[" * 2000 + "]" * 2000, "depth limit exceeded"),
        ("a.csv", TABLE, "patient of .*a.csv, line 2 has over 2 events"),
    ],
    ids=range(5),
)
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, name, content, cause):
    monkeypatch.setattr(files, "MAX_LINE", 5000)
    monkeypatch.setattr(tidy, "MAX_EVENTS", 2)
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        read_extract(tmp_path / name)


def test_an_archive_is_unpacked_only_where_it_is_told_and_what_a_kill_left_goes(small_extract, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "extract", "zip", small_extract))
    (tmp_path / "private" / "cem-unpacked-old").mkdir(parents=True)
    with extract_files(archive, tmp_path / "private") as found:
        assert found and all(file.path.is_relative_to(tmp_path / "private") for file in found)
    assert not list((tmp_path / "private").iterdir())
