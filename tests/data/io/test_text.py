from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import lagsieve as ls
from lagsieve.data.io import table

DATA_LINES = "0.5,-1.25\n-2,1234.5\n0.125,3\n"
STANDARD_CSV = "u,y\n" + DATA_LINES
EXPECTED_VALUES = [[0.5, -1.25], [-2, 1234.5], [0.125, 3]]
GERMAN_CSV = STANDARD_CSV.replace(",", ";").replace(".", ",")
EQUIVALENT_FILES = {
    "semicolons": STANDARD_CSV.replace(",", ";"),
    "decimal commas": GERMAN_CSV,
    "decimal commas and spaces": GERMAN_CSV.replace(";", " "),
    "quoted decimal commas": 'u,y\n"0,5","-1,25"\n-2,"1234,5"\n"0,125",3\n',
    "thousands": GERMAN_CSV.replace("1234", "1.234"),
    "thousands spaces": GERMAN_CSV.replace("1234", "1\u00a0234"),
    "tabs": STANDARD_CSV.replace(",", "\t"),
    "aligned": "  u     y\n  0.5 \t-1.25\n\n -2  1234.5 \n   \n  0.125  3\n",
    "spaces around commas": STANDARD_CSV.replace(",", " , "),
    "crlf": STANDARD_CSV.replace("\n", "\r\n"),
    "cr": STANDARD_CSV.replace("\n", "\r"),
    "no final newline": STANDARD_CSV.strip(),
    "trailing separators": STANDARD_CSV.replace("\n", ",\n"),
    "trailing separators below the header": "u,y\n" + DATA_LINES.replace("\n", ",\n"),
    "title": "Rig 3, second run\n\n" + STANDARD_CSV,
    "metadata": "Rate,100\nExported,2024-01-31\n" + STANDARD_CSV,
    "comments": "# gain, 2\n" + STANDARD_CSV.replace("\n-2", "\n# paused, 3, 4\n-2") + "% end\n",
    "header in a comment": ("# " + STANDARD_CSV).replace(",", " "),
    "units": "u,y\nV,m3/h\n" + DATA_LINES,
    "dimensionless unit": "u,y\nV,1\n" + DATA_LINES,
    "groups": "plant,plant\n" + STANDARD_CSV,
    "blank rows": STANDARD_CSV.replace("\n-2", "\n\n  \n-2") + ",\n\n",
    "fortran": STANDARD_CSV.replace("0.5", "5.0D-001"),
    "typography": "\ufeff" + STANDARD_CSV.replace("-2", "\u22122"),
    "repeated header": "u,y\nV,m\n" + DATA_LINES.replace("\n-2", "\nu,y\nV,m\n-2"),
    "multiline cell in first row": 'u,note,y\n0.5,"a\nb",-1.25\n-2,,1234.5\n0.125,,3\n',
    "text cell with comment prefix": "note,u,y\n,0.5,-1.25\n#2 on,-2,1234.5\n,0.125,3\n",
    "metadata table": "start,rate\n0,100\n\n" + STANDARD_CSV,
    "unlisted units": "u,y\nSCFM,widgets\n" + DATA_LINES,
    "percentages": "u,y\n" + DATA_LINES.replace(",", "%,"),
    "footer": STANDARD_CSV + "\nEnd of data\n",
    "totals": STANDARD_CSV.replace("\n", ",\n") + "Total,1236.25,\n",
    "labeled summaries": "," + STANDARD_CSV.strip().replace("\n", "\n,") + "\nMean,1,2\nMax:,2,3\n",
    "text column": 'u,y,remark\n0.5,-1.25,"two\nlines"\n-2,1234.5,\n0.125,3,ok\n',
}


@pytest.mark.parametrize("text", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_dialects_give_equal_frames(read_content, text):
    pd.testing.assert_frame_equal(
        read_content(text), pd.DataFrame(EXPECTED_VALUES, columns=["u", "y"])
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("separator", ",\t ")
@pytest.mark.parametrize("extra_line", ["", "# é\n", "\n", "   \n"])
def test_irregular_lines_after_head_rows(read_content, encoding, newline, separator, extra_line):
    def build_long_file(tail):
        text = f"Title\n\nu,é\n{DATA_LINES * 200}{extra_line}1,NA\n{tail}"
        return text.replace(",", separator).replace("\n", newline).encode(encoding)

    assert_array_equal(
        read_content(build_long_file(DATA_LINES)),
        [*EXPECTED_VALUES * 200, [1, np.nan], *EXPECTED_VALUES],
    )
    with pytest.raises(ls.InputError, match=f"line {605 + bool(extra_line)} is truncated"):
        read_content(build_long_file("0.7"))


CP1252_NAMES = ["Temp °C", "température", "T [°C]", "Größe m³/h", "presión", "µm"]
SYMBOL_NAMES = ["θ₁", "Δp ΔT", "½°±§", "ÄÖÜ", "x‰™", "coding: cp1252 °C"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "repeat_count"), [*product(CP1252_NAMES, [1, 700]), *product(SYMBOL_NAMES, [30, 700])]
)
def test_unicode_encodings_are_detected(read_content, encoding, name, repeat_count):
    frame = read_content(f"u,{name}\n{DATA_LINES * repeat_count}".encode(encoding))
    assert (list(frame), frame.attrs["notes"]) == (["u", name], [])


@pytest.mark.parametrize("name", CP1252_NAMES)
@pytest.mark.parametrize("repeat_count", [1, 700])
def test_cp1252_adds_note_unless_specified(read_content, name, repeat_count):
    data = f"u,{name}\n{DATA_LINES * repeat_count}".encode("cp1252")
    detected_frame, explicit_frame = read_content(data), read_content(data, encoding="cp1252")
    assert_array_equal(detected_frame, EXPECTED_VALUES * repeat_count)
    (note,) = detected_frame.attrs["notes"]
    assert "encoding=" in note
    assert list(detected_frame) == ["u", name]
    assert (list(explicit_frame), explicit_frame.attrs["notes"]) == (["u", name], [])


@pytest.mark.parametrize("name", SYMBOL_NAMES)
def test_symbols_in_short_utf8_file_are_decoded(read_content, name):
    assert list(read_content(f"u,{name}\n1,2\n3,5")) == ["u", name]


@pytest.mark.parametrize("name", ["Größe m³/h", "señal", "Nivå", "umidità"])
def test_cp1252_is_not_detected_as_cp1250(read_content, name):
    assert list(read_content(f"u,{name}\n{DATA_LINES}".encode("cp1252"))) == ["u", name]


def test_invalid_byte_for_specified_encoding_raises(read_content):
    with pytest.raises(ls.InputError, match="not text in utf-8"):
        read_content(f"u,y\n{DATA_LINES * 700}# é\n".encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "encoding"), [("Расход", "cp1251"), ("温度", "gbk"), ("přítok", "cp1250")]
)
def test_non_western_names_are_decoded(read_content, name, encoding):
    assert list(read_content(f"u,{name}\n{DATA_LINES}")) == ["u", name]
    assert list(read_content(f"u,{name}\n{DATA_LINES}".encode(encoding), encoding=encoding)) == [
        "u",
        name,
    ]


@pytest.mark.parametrize("preamble", ["", "A title\n"])
def test_headerless_columns_get_default_names(read_content, preamble):
    pd.testing.assert_frame_equal(
        read_content(preamble + DATA_LINES), pd.DataFrame(EXPECTED_VALUES, columns=["col1", "col2"])
    )


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ("u (V) y [m]\n0.5 1\n0.1 3\n", ["u (V)", "y [m]"]),
        ("Flow rate  Level\n0.5 1\n0.1 3\n", ["Flow rate", "Level"]),
        ('"u" "y"\n"1" 0.5 1\n"2" 0.1 3\n"3" 0.2 2\n', ["u", "y"]),
        ("u,y\n1.5 V,2\n2.5 V,3\n", ["u", "y"]),
        ("1\n2\n3\n4\n", ["col1"]),
    ],
)
def test_names_are_split_correctly_around_spaces(read_content, text, expected_names):
    assert list(read_content(text)) == expected_names


def test_special_characters_in_names_are_preserved(read_content):
    frame = read_content('<script>,=1+1,*/,"a""b",y,y\n1,2,3,4,5,6\n0,7,1,1,2,2\n')
    assert list(frame) == ["<script>", "=1+1", "*/", 'a"b', "y", "y_6"]


def test_numeric_names_require_header_option(read_content):
    assert list(read_content("101,102\n" + DATA_LINES, header=1)) == ["101", "102"]
    assert_array_equal(
        read_content("0,1\n" + DATA_LINES), EXPECTED_VALUES
    )  # pandas' default header


@pytest.mark.parametrize("cell", ["", "NA", "#N/A", "#DIV/0!", "nan", " n/a "])
def test_missing_tokens_become_nan(read_content, cell):
    frame = read_content(f"u,y\n{cell},1\n2,{cell}\nNA,{cell}\n3,4\n")
    assert_array_equal(frame, [[np.nan, 1], [2, np.nan], [np.nan, np.nan], [3, 4]])


def test_single_column_keeps_missing_samples(read_content):
    assert_array_equal(read_content('y\n1.5\n""\n\n2\n').y, [1.5, np.nan, 2])


def test_skipped_rows_and_columns_are_noted(read_content):
    frame = read_content(
        "Rig\nu,state,Ts,spare,pump\nV,-,s,V,-\n1,ok,4,,on\n\n3,ok,,,off\n2,bad,,,ON\n"
    )
    assert frame.to_dict("list") == {"u": [1, 3, 2], "pump": [1, 0, 1]}
    assert frame.attrs["sample_time"] == 4
    notes = "\n".join(frame.attrs["notes"])
    for fragment in ["'Rig'", "units: 'V, -, s", "1 blank", "'state'", "'Ts'", "'spare'"]:
        assert fragment in notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STANDARD_CSV + "1,oops\n", "'y' at line 5 is 'oops'"),
        ("u,y\noops,1\n" + DATA_LINES, "'u' at line 2 is 'oops'"),
        ("oops,1\n" + DATA_LINES, "'col1' at line 1 is 'oops'"),
        (STANDARD_CSV + "ERR,ERR\n" + DATA_LINES, "'u' at line 5 is 'ERR'"),
        (STANDARD_CSV + "\n# note\n-inf,1\n", "'u' at line 7 is infinite"),
        (STANDARD_CSV + "0.7", "line 5 is truncated: it ends before column 'y'"),
        (STANDARD_CSV + "0.7,", "line 5 is truncated"),
        ("u y\n1 2\n3\n5 6\n7 1\n", "line 3 is truncated"),
        (STANDARD_CSV + "1,5,2\n", "line 5 has more cells"),
        (STANDARD_CSV + DATA_LINES * 400 + "1,5,2\n", "line 1205 has 3 cells"),
        (STANDARD_CSV + '1,"5\n2,3\n', "line 5 opens a quote"),
        ("u;y\n1,234;5\n2,500;6\n", "line 2 is '1,234'.*decimal="),
        ("y\n1,5\n2,25\n", "line 2 is '1,5'.*decimal="),
        (STANDARD_CSV + DATA_LINES * 400 + '1,"5\n2,3\n', "line 1205 opens a quote"),
        (STANDARD_CSV + DATA_LINES * 400 + "1,2\0\0\0.5\n", "'y' at line 1205"),
        ("", "empty"),
        ("u,y\n", "no rows of numbers"),
        ("u,y\n1\x002,3\n5", "not text"),
    ],
    ids=lambda text: repr(text[-20:]),
)
def test_parse_errors_report_location(read_content, text, message):
    with pytest.raises(ls.InputError, match=message):
        read_content(text)


def test_invalid_cell_is_located_in_long_decimal_comma_file(read_content):
    with pytest.raises(ls.InputError, match="'y' at line 300002 is 'oops'"):
        read_content("u;y\n" + "0,5;1,5\n" * 300_000 + "1;oops\n")


def test_decimal_option_sets_separator(read_content):
    assert_array_equal(read_content("u;y\n1,234;5\n2,500;6\n", decimal=",").u, [1.234, 2.5])
    assert_array_equal(read_content("u;y\n1,234;5\n2,500;6\n", decimal=".").u, [1234, 2500])
    assert_array_equal(read_content("y\n1,5\n2,25\n", decimal=",").y, [1.5, 2.25])


def test_missing_path_directory_or_oversized_file_raises(read_content, tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError):
        ls.read(tmp_path / "absent.csv")
    with pytest.raises(ls.InputError, match="not a file"):
        ls.read(tmp_path)
    monkeypatch.setattr(table, "MAX_FILE_BYTES", 10)
    with pytest.raises(ls.InputError, match="limit of 10"):
        read_content(STANDARD_CSV)


@pytest.mark.parametrize("preamble", ["u,y\n\n", "a,long,wide,title\nu,y\nV\n", "\n\nu,y\n", ""])
def test_long_files_are_read_with_any_preamble(read_content, preamble):
    assert_array_equal(read_content(preamble + DATA_LINES * 200), EXPECTED_VALUES * 200)


def test_multiline_names_are_joined(read_content):
    frame = read_content('"Flow\n(l/s)","Level\r\n""A"""\n' + DATA_LINES)
    assert list(frame) == ["Flow (l/s)", 'Level "A"']
    assert_array_equal(frame, EXPECTED_VALUES)


def test_unit_like_names_remain_header(read_content):
    assert list(read_content("V,h\nV,m\n" + DATA_LINES)) == ["V", "h"]


def test_repeated_summary_label_is_not_footer(read_content):
    assert len(read_content("mode,u,y\nmax,1,2\nmin,3,1\nmax,2,5\n")) == 3


@pytest.mark.parametrize("cell", ["42", "10:30", "2024-01-31"])
def test_sparse_text_column_may_contain_values(read_content, cell):
    rows = DATA_LINES.replace("\n", ",\n") * 20
    assert list(read_content(f"u,y,note\n{rows}1,2,{cell}\n{rows}1,2,lunch\n")) == ["u", "y"]


def test_invalid_cell_raises_only_in_required_or_time_column(read_content):
    text = "u,y,spare,time\n1,2,3,0\n2,1,odd,1\n0,3,1,2\n4,4,2,3\n"
    frame = read_content(text, needed=["U", 2])
    assert list(frame) == ["u", "y"]
    assert "'spare': line 3 is 'odd'" in frame.attrs["notes"][-1]
    with pytest.raises(ls.InputError, match="'spare' at line 3"):
        read_content(text, needed=["s*"])
    with pytest.raises(ls.InputError, match="'time' at line 3"):
        read_content(text.replace("odd,1", "1,odd"), needed=["u", "y"])


@pytest.mark.parametrize("block_count", [1, 300])
def test_empty_cells_do_not_mask_truncated_or_blank_lines(read_content, block_count):
    text = "Rig,3\nu,y\n" + (DATA_LINES + "1,\n") * block_count
    assert (
        read_content(text).y.isna().sum()
        == read_content(text + "\n" + DATA_LINES).y.isna().sum()
        == block_count
    )
    with pytest.raises(ls.InputError, match=f"line {4 * block_count + 3} is truncated"):
        read_content(text + "1\n" + DATA_LINES)
