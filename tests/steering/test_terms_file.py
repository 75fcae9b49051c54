"""The file of weighted terms, as people and spreadsheets write it."""

from types import SimpleNamespace

import pytest

from scrapy_visitstate.exceptions import ConfigurationError
from scrapy_visitstate.spam import WeightedTerms


def load(path):
    return WeightedTerms.from_crawler(SimpleNamespace(settings={"VISITSTATE_SPAM_TERMS": path}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "# A comment\n\nCafé 1.5 # another\nbonus\n  library   -0.125\nbonus 1\n",
        "café\t1,5\r\nbonus\t\r\nlibrary\t-0,125\r\n",
        'Terms,Weights\n"café","1.5"\nbonus,\n,\nlibrary, -0.125',
        "sep=;\nWord;Score\ncafé;1,5\nbonus;1\nlibrary;-0,125\n",
        'weight,note,keyword\n1.5,"new, checked",café\n,,bonus\n-0.125,,library\n',
        "term weight\ncafé 1.5\nbonus\nlibrary -0.125\n",
    ],
)
def test_forms_of_one_list(tmp_path, text, encoding):
    (tmp_path / "terms").write_bytes(text.encode(encoding))
    detector = load(tmp_path / "terms")
    words = ["café", "bonus", "library", "term", "weight"]
    assert [detector.score("a.test", {word: 2}, 4) for word in words] == [0.75, 0.5, -0.0625, 0, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("casino\ncheap pills 2", "line 2 is not one word"),
        ("cheap pills", "line 1 is not one word"),
        ("c++ 2", "line 1 is not one word"),
        ("c# 2", "line 1 is not one word"),
        ("casino nan", "line 1 is not one word"),
        ("casino,#N/A", "line 1 is not one word"),
        ("casino\t#DIV/0!", "line 1 is not one word"),
        ('casino,"1,250"', "line 1 has a weight that may be in thousands"),
        ("casino;1.250", "line 1 has a weight that may be in thousands"),
        ("term,weight\ncasino,1,5", "line 2 has more cells than the header"),
        ("casino 1\nCasino 2", "line 2 gives a word a second weight"),
        ("term,weight\n", "it has no terms"),
        ("PK\x03\x04", "it is a zip archive or a spreadsheet"),
    ],
)
def test_file_that_could_be_misread_is_refused(tmp_path, text, cause):
    (tmp_path / "terms").write_text(text)
    with pytest.raises(ConfigurationError, match=f"VISITSTATE_SPAM_TERMS is .*, but {cause}"):
        load(tmp_path / "terms")


def test_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=r"missing\.txt', but No such file"):
        load(tmp_path / "missing.txt")


def test_legacy_encoding_is_refused_by_line(tmp_path):
    (tmp_path / "terms").write_bytes("bonus\ncafé 2\n".encode("cp1252"))
    with pytest.raises(ConfigurationError, match=r"line 2 .* save the file as UTF-8"):
        load(tmp_path / "terms")
