import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from openpyxl import Workbook
from scipy.io import savemat

import lagsieve as ls

U, Y = np.random.default_rng(0).normal(size=(2, 40)).round(6)
FRAME = pd.DataFrame({"u": U, "y": Y}, pd.date_range("2024", periods=40, freq="6h", name="when"))


@pytest.mark.parametrize(
    "options", [{"format": "4"}, {"do_compression": True, "oned_as": "column"}]
)
def test_mat_vectors_and_matrices_are_read(tmp_path, options):
    path = tmp_path / "LOG.MAT"
    savemat(
        path,
        {"t": np.arange(40) / 2, "u": np.c_[U, -U], "y": Y, "kp": 3, "b": [1, 2], "s": "hi"},
        **options,
    )
    frame = ls.read(path)
    assert list(frame) == ["u1", "u2", "y"]
    assert_array_equal(frame, np.c_[U, -U, Y])
    assert frame.attrs["sample_time"] == 0.5
    assert sorted(note.split("'")[1] for note in frame.attrs["notes"]) == ["b", "kp", "s"]


def test_mat_structure_fields_are_read(tmp_path):
    savemat(tmp_path / "log.mat", {"log": {"u": U, "y": Y, "Ts": 0.1}})
    frame = ls.read(tmp_path / "log.mat")
    assert (list(frame), frame.attrs["sample_time"]) == (["u", "y"], 0.1)


# Written with h5py in MATLAB's layout. `u` is compressed, and `notes` is a cell array.
MAT_7_3 = Path(__file__).with_name("log_v73.mat").read_bytes()


@pytest.mark.parametrize("version", [b"7.3", b"7.0"])
def test_mat_7_3_is_read(read_content, version):
    frame = read_content(MAT_7_3.replace(b"7.3", version, 1), "log.mat")
    moduli = {"log.level": 7, "on": 2, "u1": 3, "u2": 5}
    assert frame.to_dict("list") == {name: list(np.arange(40) % m) for name, m in moduli.items()}
    assert frame.attrs["sample_time"] == 0.5
    assert sorted(note.split("'")[1] for note in frame.attrs["notes"]) == [
        "about",
        "empty",
        "kp",
        "notes",
    ]


def test_truncated_mat_7_3_raises(read_content):
    with pytest.raises(ls.InputError, match=r"cannot be read as a MATLAB 7\.3 file"):
        read_content(MAT_7_3[:3000], "log.mat")


def test_mat_7_3_error_names_missing_extra(read_content, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyfive", None)
    with pytest.raises(ls.InputError, match="the mat73 extra"):
        read_content(MAT_7_3, "log.mat")


@pytest.mark.parametrize(
    "array", [np.c_[U, Y], np.c_[U, Y].T.astype(">f8"), FRAME.to_records()], ids=range(3)
)
def test_npy_array_layouts_are_read(tmp_path, array):
    np.save(tmp_path / "log.npy", array)
    assert_array_equal(ls.read(tmp_path / "log.npy"), FRAME)


def test_npy_is_never_unpickled(tmp_path):
    np.save(tmp_path / "log.npy", np.array([1.0, 2.0], object))
    with pytest.raises(ls.InputError, match="allow_pickle"):
        ls.read(tmp_path / "log.npy")


def test_parquet_datetime_index_is_read(tmp_path):
    FRAME.tz_localize("Asia/Tokyo").astype({"u": "Float64"}).drop(
        index=FRAME.index[3].tz_localize("Asia/Tokyo")
    ).to_parquet(tmp_path / "log.parquet")
    frame = ls.read(tmp_path / "log.parquet")
    assert_array_equal(frame.u, np.where(np.arange(40) == 3, np.nan, U))
    assert frame.attrs["sample_time"] == 6 * 3600


def test_workbook_data_sheet_is_selected(tmp_path):
    path = tmp_path / "log.xlsx"
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame({"gain": [2]}).to_excel(workbook, sheet_name="About")
        FRAME.to_excel(workbook, sheet_name="Run", startrow=2, startcol=1)
    frame = ls.read(path)
    assert_array_equal(frame, FRAME)
    assert list(frame.index) == list(FRAME.index)


def test_oversized_sheet_raises_before_loading(tmp_path):
    workbook = Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(tmp_path / "log.xlsx")
    with pytest.raises(ls.InputError, match="limit"):
        ls.read(tmp_path / "log.xlsx")


def test_multiple_data_sheets_require_sheet_option(tmp_path):
    path = tmp_path / "log.xlsx"
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame({"y": [0.5, "1,25", 3]}).to_excel(workbook, sheet_name="A", index=False)
        pd.DataFrame({"y": [1, 2, "oops"]}).to_excel(workbook, sheet_name="B", index=False)
    with pytest.raises(ls.InputError, match="sheet='A' or sheet='B'"):
        ls.read(path)
    assert_array_equal(ls.read(path, sheet="a").y, [0.5, 1.25, 3])
    with pytest.raises(ls.InputError, match="'y' at row 4 is 'oops'"):
        ls.read(path, sheet=2)
