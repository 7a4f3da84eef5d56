"""Texts from lines, JSON lines and tables, as people save them."""

import pytest

from trtbuild.errors import ConfigError
from trtbuild.samples.data import texts

PLAIN = [("Ein schöner Tag, heute",), ("two",)]


def read(folder, name, content, encoding="utf-8"):
    (folder / name).write_bytes(content.encode(encoding))
    return [text for _, text in texts.read_texts(folder / name)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Ein schöner Tag, heute\n\n  two \n"),
        ("a.jsonl", '"Ein schöner Tag, heute"\n{"id": "a long identifier", "Text": "two"}'),
        ("a.jsonl", '{"id": "1", "body": "Ein schöner Tag, heute"}\n{"id": "2", "body": "two"}\n'),
        ("a.csv", 'label,sentence\n1,"Ein schöner Tag, heute"\n0,two\n'),
        ("a.CSV", "Text;label\nEin schöner Tag, heute;1\n;\ntwo;0\n"),
        ("a.csv", "sep=;\nid;text\n1;Ein schöner Tag, heute\n2;two\n"),
        ("a.csv", 'Reviews,\n,\n"id","text"\n1,"Ein schöner Tag, heute"\n2,two\n'),
        ("a.csv", '"Ein schöner Tag, heute",1\ntwo,question\n'),
        ("a.tsv", "1\tEin schöner Tag, heute\n0\ttwo\n"),
    ],
)
def test_each_form_gives_the_same_texts(tmp_path, name, content, ending, encoding):
    assert read(tmp_path, name, content.replace("\n", ending), encoding) == PLAIN


def test_a_pair_stays_a_pair(tmp_path):
    assert read(tmp_path, "a.csv", "context,question\nIt rained.,What?\n") == [("What?", "It rained.")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '"a"\n{"text": ', "Line 2 .* is not JSON"),
        ("a.jsonl", '{"label": 1}', "Line 1 .* holds no text"),
        ("a.csv", "text\nwell, well\n", "Line 2 .* has 2 fields"),
        ("a.txt", "x" * 101, "larger than"),
    ],
)
def test_a_fault_is_named(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(texts, "LARGEST_FILE", 100)
    with pytest.raises(ConfigError, match=message):
        read(tmp_path, name, content)
