"""CoNLL column files: a line for each token, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from cs725._base.scalars import check_bool, check_choice, check_int
from cs725.io._files import File, file_name, looks_compressed, read_lines, write_text

Row = tuple[str, ...]

# Other white space, such as a no-break space, belongs to a token.
_BLANKS = re.compile(r"[ \t]+")
_TABS = re.compile(r" *\t[ \t]*")
_FIELD = re.compile(r"[^ \t\r\n\0]+( +[^ \t\r\n\0]+)*")
_DOCUMENT_START = re.compile(r"-DOCSTART-(?![^ \t])")


def _separator(lines: list[str]) -> re.Pattern[str]:
    """Tabs alone where tokens may hold spaces; otherwise any run of tabs and spaces."""
    n_tabbed = sum("\t" in line for line in lines)
    if n_tabbed == len(lines):
        return _TABS
    if 2 * n_tabbed < len(lines) or len({len(_BLANKS.split(line)) for line in lines}) == 1:
        return _BLANKS
    return _TABS


class _Table:
    """A file's lines split into fields, and what its undoubted tokens say about the columns."""

    def __init__(self, lines: list[str], name: str, comments: bool | None) -> None:
        self.name, self.comments = name, comments
        self.lines = ["" if _DOCUMENT_START.match(line) else line for line in lines]
        sure = [bool(line) and (line[0] != "#" or comments is False) for line in self.lines]
        if comments is None and not any(sure):
            sure = ["\t" in line for line in self.lines]
        self.separator = _separator([line for line, keep in zip(self.lines, sure) if keep])
        self.rows = [tuple(self.separator.split(line)) for line in self.lines]
        tokens = [row for row, keep in zip(self.rows, sure) if keep]
        self.width = Counter(map(len, tokens)).most_common(1)[0][0] if tokens else 0
        self.last_fields = {row[-1] for row in tokens}

    def _is_comment(self, index: int, inside_sentence: bool) -> bool:
        """Decide for a line that begins with ``#``."""
        row = self.rows[index]
        if self.comments is False or (self.comments and not inside_sentence):
            return self.comments
        ends_like_a_token = row[-1] in self.last_fields
        if self.width and len(row) != self.width:
            # A token that lost or gained a field is an error, not a comment.
            return not (ends_like_a_token and (inside_sentence or len(row) < self.width))
        if self.width == 1 or ends_like_a_token or row[:2] == ("#", "#"):
            return False
        if self.width and (inside_sentence or self.separator is _TABS):
            return False
        raise ValueError(
            f"{self.name}, line {index + 1}: {self.lines[index]!r} could be a comment or a token. "
            "Pass comments=True if lines that begin with # before a sentence are comments, or "
            "comments=False if they are tokens."
        )

    def sentences(self) -> Iterator[list[Row]]:
        sentence: list[Row] = []
        for index, (line, row) in enumerate(zip(self.lines, self.rows)):
            if not line:
                if sentence:
                    yield sentence
                sentence = []
            elif line[0] != "#" or not self._is_comment(index, bool(sentence)):
                if len(row) != self.width:
                    raise ValueError(
                        f"{self.name}, line {index + 1}: expected {self.width} columns, as in most "
                        f"rows, but found {len(row)} in {line[:200]!r}."
                    )
                sentence.append(row)
        if sentence:
            yield sentence


def read_conll(
    file: File,
    *,
    label_column: int | None = -1,
    comments: bool | None = None,
    encoding: str = "utf-8",
) -> tuple[list[list[Row]], list[list[str]] | None]:
    r"""Read sentences and their labels from a column file.

    Columns are separated by spaces or by tabs; with tabs, a token may contain spaces. Blank lines
    and ``-DOCSTART-`` lines end a sentence. Any line ending, a byte-order mark, gzip, bz2 and xz
    are read.

    Parameters
    ----------
    file : path or open file
        What to read.
    label_column : int or None, default=-1
        The column of the labels, counted from 0 or, if negative, from the end. None if there is
        no such column.
    comments : bool or None, default=None
        What a line that begins with ``#`` is. None takes it for a token if it has the columns of
        one, and raises an error if that leaves a doubt. True makes it a comment whenever it comes
        before a sentence's first token. False makes it always a token.
    encoding : str, default="utf-8"
        The encoding of the text.

    Returns
    -------
    X : list of lists of tuples of str
        For each sentence, each token's columns other than the label.
    y : list of lists of str, or None
        For each sentence, each token's label. None if `label_column` is.

    Raises
    ------
    ValueError
        If a row has more or fewer columns than the rest. The message gives its line number.

    Examples
    --------
    >>> from io import StringIO
    >>> from cs725.io import read_conll
    >>> read_conll(StringIO("# the first sentence\nOnly RB B-NP\n# # I-NP\n5 CD I-NP\n"))
    ([[('Only', 'RB'), ('#', '#'), ('5', 'CD')]], [['B-NP', 'I-NP', 'I-NP']])
    """
    if comments is not None:
        comments = check_bool(comments, "comments")
    lines = [line.strip(" \t") for line in read_lines(file, encoding)]
    table = _Table(lines, file_name(file), comments)
    sentences = list(table.sentences())
    if label_column is None or not sentences:
        return sentences, None if label_column is None else []
    if table.width == 1:
        raise ValueError(
            f"{table.name} has one column, so it cannot hold both tokens and labels. Separate the "
            "columns by spaces or tabs, or pass label_column=None."
        )
    at = check_int(label_column, "label_column", at_least=-table.width, at_most=table.width - 1)
    at %= table.width
    X = [[row[:at] + row[at + 1 :] for row in sentence] for sentence in sentences]
    return X, [[row[at] for row in sentence] for sentence in sentences]


def _rows(sentence: Any, labels: Any, index: int) -> list[Row]:
    if isinstance(sentence, str) or isinstance(labels, str):
        raise TypeError(f"Sentence {index} and its labels must be lists, not strings.")
    rows = [(token,) if isinstance(token, str) else tuple(map(str, token)) for token in sentence]
    if not rows:
        raise ValueError(f"Sentence {index} is empty, which a column file cannot record.")
    if labels is None:
        return rows
    if len(labels) != len(rows):
        raise ValueError(f"Sentence {index} has {len(rows)} tokens but {len(labels)} labels.")
    return [(*row, str(label)) for row, label in zip(rows, labels)]


def _fault(row: Row, width: int, delimiter: str) -> str | None:
    """Why a row would not be read back as it is."""
    if len(row) != width:
        return f"it has {len(row)} columns and the first token has {width}"
    if not row or not all(map(_FIELD.fullmatch, row)):
        return "a field is empty, has a tab or a line break, or begins or ends with a space"
    if (delimiter == " " or width == 1) and any(" " in field for field in row):
        return "a field with a space needs tabs between two or more columns"
    if row[0][0] == "\ufeff" or looks_compressed(row[0]):
        return "it begins with a byte-order mark, or as a compressed file does"
    return "-DOCSTART- is not a token" if _DOCUMENT_START.match(row[0]) else None


def write_conll(
    file: File,
    X: Iterable[Any],
    y: Iterable[Any] | None = None,
    *,
    delimiter: str = "\t",
    encoding: str = "utf-8",
) -> None:
    r"""Write sentences, and their labels as a last column, for `read_conll` to read.

    What would not read back, such as an empty sentence or a field with a line break, raises an
    error before anything is written.

    Parameters
    ----------
    file : path or open file
        Where to write. A path that ends in ``.gz``, ``.bz2`` or ``.xz`` is compressed. If writing
        fails, what was at the path stays.
    X : iterable of sequences
        The sentences. A token is a string, or a sequence of fields.
    y : iterable of sequences, optional
        Each token's label.
    delimiter : {"\t", " "}, default="\t"
        What separates the columns.
    encoding : str, default="utf-8"
        The encoding, unless `file` is open as text.

    Examples
    --------
    >>> import sys
    >>> from cs725.io import write_conll
    >>> write_conll(sys.stdout, [[("It", "PRP"), ("is", "VBZ")]], [["B-NP", "B-VP"]], delimiter=" ")
    It PRP B-NP
    is VBZ B-VP
    <BLANKLINE>
    """
    check_choice(delimiter, "delimiter", ("\t", " "))
    X = list(X)
    y = [None] * len(X) if y is None else list(y)
    if len(y) != len(X):
        raise ValueError(f"X has {len(X)} sentences, but y has {len(y)}.")
    sentences = [_rows(sentence, labels, i) for i, (sentence, labels) in enumerate(zip(X, y))]
    lines = []
    for i, rows in enumerate(sentences):
        for t, row in enumerate(rows):
            if fault := _fault(row, len(sentences[0][0]), delimiter):
                raise ValueError(f"Cannot write token {t} of sentence {i}, {row}: {fault}.")
            lines.append(delimiter.join(row) + "\n")
        lines.append("\n")
    write_text(file, ["".join(lines)], encoding)
