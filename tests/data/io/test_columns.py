import pytest

import lagsieve as ls
from lagsieve import match_columns

CSV_TEXT = "time,u1,u2, level ,Flow [l/s],state\n0,1,2,3,4,ok\n1,0,1,5,2,ok\n"


@pytest.mark.parametrize(
    ("patterns", "expected_names"),
    [
        ("Level", ["level"]),
        (["flow[l/s]", 2, "3"], ["Flow [l/s]", "u1", "u2"]),
        (["u2", "U*"], ["u2", "u1"]),
        ("flow", ["Flow [l/s]"]),
        ("u[12]", ["u1", "u2"]),
        ("*[l/s]", ["Flow [l/s]"]),
        ("*", ["u1", "u2", "level", "Flow [l/s]"]),
    ],
)
def test_columns_match_by_name_number_or_glob(read_content, patterns, expected_names):
    assert match_columns(read_content(CSV_TEXT), patterns) == expected_names


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("v", "1 'time', 2 'u1'"), (7, "no column '7'"), (1, "is a time"), ("state", "contains text")],
)
def test_unknown_or_excluded_column_raises(read_content, pattern, message):
    with pytest.raises(ls.InputError, match=message):
        match_columns(read_content(CSV_TEXT), pattern)


def test_exact_case_disambiguates_names(read_content):
    frame = read_content("Ab,aB\n1,2\n0,1\n")
    assert match_columns(frame, "aB") == ["aB"]
    with pytest.raises(ls.InputError, match="'Ab' or 'aB'"):
        match_columns(frame, "ab")
