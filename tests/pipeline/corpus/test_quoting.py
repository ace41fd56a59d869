"""Quotation marks in delimited files, which may enclose a cell or be its text."""

import csv
import io

import pytest

from sampletables.errors import MalformedError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ACROSS_ROWS = ['"It was late.', "One.", 'We went home."', "Two."]


def literal(sentences, separator="\t"):
    return "".join(
        f"{a}{separator}{b}\n" for a, b in [("path", "text"), *(("wav/a.wav", s) for s in sentences)]
    )


@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize(
    "sentences",
    [
        ['"Hello," she said.', "One."],
        ['"It was late.', "One."],
        ["One.", '"'],
        ['"No."', 'He said "yes".'],
        ['"One', '"Two', "Three"],
    ],
)
def test_literal_marks_stay_in_their_cells(scan, sentences, separator):
    assert scan(literal(sentences, separator), "list.tsv").column("text") == sentences


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("separator", "\t|,;")
@pytest.mark.parametrize(
    "sentences",
    [['"Hello," she said.', '"No."', '5" tape'], ["two\nlines", "a\tb|c"], ["Well\nyes, then; no", '"']],
)
def test_a_spreadsheets_marks_are_taken_off(scan, sentences, separator, quoting):
    writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerows([("path", "text"), *(("wav/a.wav", sentence) for sentence in sentences)])
    assert scan(text.getvalue()).column("text") == sentences


def test_a_row_typed_into_a_spreadsheets_file_leaves_the_others_as_they_were(scan):
    assert scan(literal(['"Say ""no""."', '5" tape'])).column("text") == ['Say "no".', '5" tape']


def test_where_both_readings_fit_every_line_is_a_row_and_a_warning_says_so(scan):
    with pytest.warns(UserWarning, match=r"list\.tsv: line 3 .* read as text"):
        assert scan(literal(["Yes.", *ACROSS_ROWS]) + "\n", "list.tsv").column("text")[1:] == ACROSS_ROWS


def test_marks_in_two_cells_of_a_line_do_not_make_them_one(scan):
    with pytest.warns(UserWarning, match="line 2"):
        [item] = scan('path\tbefore\tafter\nwav/a.wav\t"It was\tlate."\n')
    assert (item.before, item.after) == ('"It was', 'late."')


def test_a_literal_file_may_leave_out_its_last_cells(scan):
    assert scan(literal(['"Hello," she said.']) + "wav/b.wav\n").column("text") == [
        '"Hello," she said.',
        None,
    ]


@pytest.mark.parametrize(
    "text", [literal(ACROSS_ROWS, ","), literal(ACROSS_ROWS, ";"), literal(ACROSS_ROWS) + "wav/b.wav\n"]
)
def test_a_cell_that_takes_in_what_look_like_rows_is_warned_of(scan, text):
    with pytest.warns(UserWarning, match="lines 2 to 4 look like rows"):
        assert scan(text)[1].text == "Two."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('path\ttext\nwav/a.wav\tOne.\nwav/b.wav\t"cut\nshort', "line 3 is badly quoted"),
        ('"path"\t"text"\n"wav/a.wav"\t"He said \\"no\\"."\n', "line 2 is badly quoted"),
        ('path\t"text\nclip\tOne.\nother\tTwo.\n', "header is badly quoted"),
    ],
)
def test_marks_that_fit_neither_reading_are_refused(scan, text, cause):
    with pytest.raises(MalformedError, match=cause):
        scan(text)


def test_a_joined_table_loses_no_rows_to_marks(scan, tmp_path):
    corpus = scan("path\nwav/a.wav\nwav/b.wav\n")
    (tmp_path / "text.tsv").write_text('id\ttext\na\t"It was late.\nb\tWe went home."\n')
    (tmp_path / "text.csv").write_text('id,text\na,"It was late.\nb,We went home."\n')
    with pytest.warns(UserWarning, match="read as text"):
        assert corpus.join(tmp_path / "text.tsv").column("text") == ['"It was late.', 'We went home."']
    with pytest.warns(UserWarning, match="lines 2 to 3 look like rows"):
        corpus.join(tmp_path / "text.csv", unmatched="drop")


def test_neither_a_title_nor_a_transcript_is_taken_for_the_header(scan):
    sentences = ["Text, audio, video, and more."]
    assert scan('"Spring" batch\n' + literal(sentences)).column("text") == sentences


def test_a_cell_may_be_of_any_length(scan):
    limit, labels = csv.field_size_limit(), " ".join("1" * 70_000)
    assert scan(f"path,label\nwav/a.wav,{labels}\n")[0].label == labels
    assert csv.field_size_limit() == limit
