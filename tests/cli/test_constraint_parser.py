import pytest

import lagsieve as ls

FIT_COMMAND = "fit log.csv -y y --y-lags 2 --u-lags 2 --degree 1 --search forward"


@pytest.mark.parametrize("gain", ["u=0.25", "y,u=0.25:0.25"])
def test_constraints_apply_to_saved_model(run_cli, write_log, gain):
    write_log()
    constraint_options = f"--gain {gain} --bound y=-9: --include u[t-5] --horizon 3"
    assert run_cli(f"{FIT_COMMAND} {constraint_options} --save m.json").exit_status == 0
    model = ls.load("m.json")
    assert model.dynamics().gain.item() == pytest.approx(0.25)
    assert model.model_.get_equation("y").clip_limits == (-9, float("inf"))
    assert "u[t-5]" in model.terms_.term.tolist()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--gain u", "--gain must be INPUT=GAIN"),
        ("--gain u=big", "--gain must be INPUT=GAIN"),
        ("--gain u=1 --gain u=2", "--gain specifies 'u' twice"),
        ("--gain v=1", "names 'v', which is not an input"),
        ("--bound y=1", "--bound must be OUTPUT=LOW:HIGH"),
        ("--horizon 0", "--horizon must be a whole number"),
    ],
)
def test_invalid_constraint_error_names_option(run_cli_expecting_error, write_log, option, message):
    write_log()
    assert message in run_cli_expecting_error(f"{FIT_COMMAND} {option}")
