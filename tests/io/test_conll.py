import gzip
from io import BytesIO, StringIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cs725.io import read_conll, write_conll
from tests.support import data_path, load

TEXT = "Café NN B-NP\n# # I-NP\n\n# # B-NP\n5 CD I-NP\n#tag NN O\n\n"
X = [[("Café", "NN"), ("#", "#")], [("#", "#"), ("5", "CD"), ("#tag", "NN")]]
Y = [["B-NP", "I-NP"], ["B-NP", "I-NP", "O"]]
FORMS = {
    "plain": TEXT,
    "tabs": TEXT.replace(" ", "\t"),
    "mixed": TEXT.replace(" ", "\t", 2),
    "aligned": TEXT.replace(" ", "   ").replace("\n", " \n "),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "bom": "\ufeff" + TEXT,
    "no last line": TEXT.rstrip(),
    "more blank lines": "\n" + TEXT.replace("\n\n", "\n\n\t\n\n"),
    "docstart": "-DOCSTART- -X- -X- O\n\n" + TEXT.replace("\n\n", "\n-DOCSTART-\n"),
    "comments": "#\n# text = Café O\n" + TEXT.replace("5 CD", "# about the next row\n5 CD"),
    "comment among tabs": "# sentence 1\n" + TEXT.replace(" ", "\t"),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_reads_the_same(form, pack, tmp_path):
    (tmp_path / "file").write_bytes(pack(FORMS[form].encode()))
    assert read_conll(tmp_path / "file") == (X, Y)


def test_the_real_corpus():
    assert read_conll(data_path("conll2000_test.txt.gz")) == load("conll2000_test")


def test_the_label_column_can_be_any_or_none():
    assert read_conll(StringIO("a b c"), label_column=1) == ([[("a", "c")]], [["b"]])
    assert read_conll(StringIO("a\n#\n"), label_column=None) == ([[("a",), ("#",)]], None)
    assert read_conll(StringIO("\n")) == ([], [])
    with pytest.raises(ValueError, match="label_column"):
        read_conll(StringIO("a b c"), label_column=3)
    with pytest.raises(ValueError, match="one column"):
        read_conll(StringIO("a,b,c"))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("a O\nb N O\nc N O\n", 1),
        ("# a long comment\r\na N O\r\n\r\nb N O\r\nc N N O\r\n", 5),
        ("a N O\n# O\n", 2),
        ("New York\tO\nb\tO\nc\n", 3),
        ("a\tN\tO\nb\t\tO\nc\tN\tO\n", 2),
    ],
)
def test_a_ragged_row_is_reported_with_its_line(text, line):
    with pytest.raises(ValueError, match=f"line {line}: expected"):
        read_conll(StringIO(text))


def test_a_doubtful_line_is_never_guessed():
    text = "# sentence one\na N O\n"
    with pytest.raises(ValueError, match=r"line 1.*comments=True"):
        read_conll(StringIO(text))
    assert read_conll(StringIO(text), comments=True)[1] == [["O"]]
    assert read_conll(StringIO(text), comments=False)[1] == [["one", "O"]]


def test_bytes_that_are_not_the_text_are_explained():
    assert read_conll(BytesIO(TEXT.encode("latin-1")), encoding="latin-1") == (X, Y)
    for content, message in [
        (b"a O\n\xe9 O\n", "line 2.*encoding"),
        ("a O\n".encode("utf-16-le"), "encoding"),
        (gzip.compress(TEXT.encode())[:-9], "damaged"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_conll(BytesIO(content))


FIELD = st.sampled_from(["a", "#", "#b", "New York", "\xa0", "\x85", "é", '"', "O"])


@given(st.lists(st.lists(st.tuples(FIELD, FIELD), min_size=1, max_size=3), max_size=3))
def test_what_is_written_reads_back(sentences):
    file = StringIO()
    write_conll(file, sentences)
    assert read_conll(StringIO(file.getvalue()), label_column=None)[0] == sentences


def test_a_gz_path_is_compressed(tmp_path):
    write_conll(tmp_path / "file.gz", X, Y, delimiter=" ")
    assert gzip.decompress((tmp_path / "file.gz").read_bytes()).decode() == TEXT


@pytest.mark.parametrize(
    ("sentences", "labels"),
    [
        ([[]], None),
        (["abc"], None),
        ([["a\nb"]], [["O"]]),
        ([[""]], [["O"]]),
        ([["a b"]], None),
        ([["-DOCSTART-"]], [["O"]]),
        ([["\ufeffa"]], [["O"]]),
        ([["BZh91AY&SY"]], None),
        ([[("a", "b"), ("c",)]], None),
        ([["a"]], [["O", "O"]]),
        ([["a"]], []),
    ],
)
def test_what_would_not_read_back_is_not_written(sentences, labels, tmp_path):
    with pytest.raises((TypeError, ValueError), match=r"[sS]entence"):
        write_conll(tmp_path / "file", sentences, labels)
    assert not (tmp_path / "file").exists()
