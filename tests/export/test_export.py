import ctypes
import shutil
import subprocess

import numpy as np
import pandas as pd
import polars as pl
import pytest

import lagsieve as ls
from tests.models import (
    MODEL_CASES,
    SPECIAL_NAMES,
    build_equation,
    build_fixed_estimator,
    build_named_estimator,
    f,
)
from tests.systems import simulate_bilinear_system

ROW_COUNT, WARMUP_SAMPLE_COUNT = 300, 12
GCC_COMMAND = ["gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
requires_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="no gcc")


def build_export_case(estimator):
    """Return the inputs, the initial outputs and the library's simulation."""
    model, rng = estimator.model_, np.random.default_rng(0)
    u = rng.uniform(-1, 1, (ROW_COUNT, len(model.inputs))) if model.inputs else None
    y_init = rng.uniform(0.2, 0.8, (WARMUP_SAMPLE_COUNT, len(model.outputs)))
    return u, y_init, estimator.simulate(u, y_init, n_samples=None if model.inputs else ROW_COUNT)


def load_python_source(source):
    namespace = {}
    exec(source, namespace)
    return namespace


def simulate_c_source(source, build_directory, u, y_init, state=None):
    """Compile and simulate `source`. Return the outputs, the failing sample, or "init failed"."""
    (build_directory / "model.c").write_text(source, encoding="utf-8")
    subprocess.run(
        [*GCC_COMMAND, "-shared", "-fPIC", "model.c", "-o", "m.so", "-lm"],
        cwd=build_directory,
        check=True,
    )
    library, memory = ctypes.CDLL(str(build_directory / "m.so")), (ctypes.c_double * 1000)()
    y = np.vstack([y_init, np.zeros((ROW_COUNT - len(y_init), y_init.shape[1]))])

    def get_pointer(array, row=0):
        return None if array is None else ctypes.c_void_p(array[row:].ctypes.data)

    if library.model_init(memory, len(y_init), get_pointer(u), get_pointer(y)):
        return "init failed"
    if state is not None:
        library.model_set_state(memory, get_pointer(state))
    failing_samples = (
        t
        for t in range(len(y_init), ROW_COUNT)
        if library.model_step(memory, get_pointer(u, t), get_pointer(y, t))
    )
    return next(failing_samples, y)


def assert_equal_to_roundoff(actual, expected):
    np.testing.assert_allclose(np.reshape(actual, expected.shape), expected, rtol=1e-12, atol=0)


@pytest.mark.parametrize("case_name", MODEL_CASES)
def test_python_export_matches_library(case_name):
    u, y_init, expected = build_export_case(MODEL_CASES[case_name])
    simulate = load_python_source(MODEL_CASES[case_name].export("python", u=u, y_init=y_init))[
        "simulate"
    ]
    assert_equal_to_roundoff(simulate(u, y_init, ROW_COUNT if u is None else None), expected)


@requires_gcc
@pytest.mark.parametrize("case_name", MODEL_CASES)
def test_c_export_matches_library(case_name, tmp_path):
    u, y_init, expected = build_export_case(MODEL_CASES[case_name])
    assert_equal_to_roundoff(
        simulate_c_source(
            MODEL_CASES[case_name].export("c", u=u, y_init=y_init), tmp_path, u, y_init
        ),
        expected,
    )


@requires_gcc
@pytest.mark.parametrize("case_name", ["wiener-hammerstein", "hidden state"])
def test_hidden_state_can_be_specified_or_estimated(case_name, tmp_path):
    estimator = MODEL_CASES[case_name]
    u, y_init, expected = build_export_case(estimator)
    state = estimator.initial_state(u[:WARMUP_SAMPLE_COUNT], y_init)
    namespace = load_python_source(estimator.export("python"))
    assert namespace["STATE"] == tuple(state.index)
    assert_equal_to_roundoff(namespace["simulate"](u, y_init, state=state), expected)
    assert_equal_to_roundoff(
        simulate_c_source(estimator.export("c"), tmp_path, u, y_init, state.to_numpy()), expected
    )
    np.testing.assert_allclose(namespace["simulate"](u, y_init), expected[:, 0], atol=1e-8)
    assert_equal_to_roundoff(namespace["simulate"](u, y_init, state=state[::-1]), expected)


@requires_gcc
@pytest.mark.parametrize("basis", [ls.RBF(), ls.Spline(), ls.Hinge()])
def test_exports_of_local_basis_match_library(basis, tmp_path):
    estimator = ls.NARX(2, 2, basis, ls.Forward(n_terms=8), center=True).fit(
        *simulate_bilinear_system()
    )
    u, y_init, expected = build_export_case(estimator)
    assert_equal_to_roundoff(
        load_python_source(estimator.export("python"))["simulate"](u, y_init), expected
    )
    assert_equal_to_roundoff(
        simulate_c_source(estimator.export("c"), tmp_path, u, y_init), expected
    )


def test_stepping_with_measurements_predicts_one_step():
    u, y = simulate_bilinear_system()
    estimator = ls.NARX(2, 2, ls.Polynomial(2), ls.Forward()).fit(u, y)
    simulator_class = load_python_source(estimator.export("python"))["Simulator"]
    predictions = [simulator_class(u[t - 2 : t], y[t - 2 : t]).step(u[t]) for t in range(2, 30)]
    np.testing.assert_allclose(predictions, estimator.predict(u, y)[2:30], rtol=1e-12)


def test_python_without_feedback_needs_no_initial_values():
    estimator = MODEL_CASES["no feedback"]
    u = build_export_case(estimator)[0][:, 0]
    assert_equal_to_roundoff(
        load_python_source(estimator.export("python"))["simulate"](u), estimator.simulate(u)
    )


INPUTS, OUTPUTS = ["u1", "u2", "unused"], ["y1", "y2"]
TABLE_TYPES = {
    "pandas": lambda frame: frame,
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
    "dict of columns": lambda frame: frame.to_dict("list"),
    "list of dicts": lambda frame: frame.to_dict("records"),
    "list of Series": lambda frame: [row for _, row in frame.iterrows()],
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
    "record array": lambda frame: frame.to_records(index=False),
}


@pytest.mark.parametrize("convert", TABLE_TYPES.values(), ids=TABLE_TYPES)
def test_python_matches_tables_by_name(convert):
    estimator = MODEL_CASES["two outputs"]
    u, y_init, expected = build_export_case(estimator)
    namespace = load_python_source(estimator.export("python"))
    inputs = pd.DataFrame(u, columns=INPUTS).assign(extra=1.0).iloc[:, ::-1]
    outputs = convert(pd.DataFrame(y_init, columns=OUTPUTS).iloc[:, ::-1])
    assert_equal_to_roundoff(namespace["simulate"](convert(inputs), outputs), expected)
    simulator = namespace["Simulator"](convert(inputs[:WARMUP_SAMPLE_COUNT]), outputs)
    assert_equal_to_roundoff(simulator.step(u[WARMUP_SAMPLE_COUNT]), expected[WARMUP_SAMPLE_COUNT])
    state_estimator = namespace["Estimator"]()
    for sample in zip(u, y_init, strict=False):
        state_estimator.update(*sample)
    assert state_estimator.forecast(convert(inputs[:3])) == state_estimator.forecast(u[:3])

    misspelled_table = convert(inputs.rename(columns={"u2": "U2"}).drop(columns="extra"))
    for function in (lambda table: namespace["simulate"](table, y_init), state_estimator.forecast):
        with pytest.raises(ValueError, match=r"label must be 'u2'.*'U2'"):
            function(misspelled_table)


@pytest.mark.parametrize("convert", [dict, pd.Series])
def test_python_matches_samples_by_name(convert):
    estimator = MODEL_CASES["two outputs"]
    u, y, _ = build_export_case(estimator)
    namespace = load_python_source(estimator.export("python"))

    def run_methods(u_now, y_now):
        simulator, state_estimator = namespace["Simulator"](u[:2], y[:2]), namespace["Estimator"]()
        for _ in range(3):
            simulator.observe(u_now, y_now)
            state_estimator.update(u_now, y_now)
        return simulator.step(u_now), state_estimator.forecast([u_now])

    inputs, outputs = {"unused": 3, "u2": 0.2, "u1": 0.1}, {"y2": 0.5, "y1": 0.4}
    assert run_methods(convert(inputs), convert(outputs)) == run_methods([0.1, 0.2, 3], [0.4, 0.5])
    with pytest.raises(ValueError, match="label must be 'y2'"):
        run_methods(convert(inputs), convert({"y1": 0.4, "Y2": 0.5}))


def test_python_matches_by_position_only_without_names():
    u, y_init, expected = build_export_case(MODEL_CASES["shapes"])
    simulate = load_python_source(MODEL_CASES["shapes"].export("python"))["simulate"]
    for table in (pd.DataFrame(u), pd.DataFrame(u, columns=["valve"]), pd.Series(u[:, 0])):
        assert_equal_to_roundoff(simulate(table, y_init), expected)
    with pytest.raises(ValueError, match="series is named 'y'"):
        simulate(pd.Series(u[:, 0], name="y"), y_init)
    with pytest.raises(ValueError, match="label must be 'valve'"):
        load_python_source(build_named_estimator(["valve", "level"]).export("python"))["simulate"](
            {"vlave": u[:, 0]}, y_init
        )


@requires_gcc
def test_generated_code_rejects_short_warmup_and_reports_divergence(tmp_path):
    estimator = build_fixed_estimator(
        "", "y", build_equation("y", (1, f("y", 1, power=2)), (0.1, f("y", 2)))
    )
    y_init = np.array([[2.0], [2.0]])
    with pytest.raises(ls.DivergenceError) as exception_info:
        estimator.simulate(None, y_init, n_samples=ROW_COUNT)
    simulate = load_python_source(estimator.export("python"))["simulate"]
    with pytest.raises(ValueError, match="needs 2"):
        simulate(None, [2.0], ROW_COUNT)
    with pytest.raises(ArithmeticError, match="diverged"):
        simulate(None, y_init, exception_info.value.sample + 1)
    assert simulate_c_source(estimator.export("c"), tmp_path, None, y_init[:1]) == "init failed"
    assert (
        simulate_c_source(estimator.export("c"), tmp_path, None, y_init)
        == exception_info.value.sample
    )


@requires_gcc
@pytest.mark.parametrize("names", [SPECIAL_NAMES, ["u", "*/"], ["tanh(", "model_square("]])
def test_special_characters_in_names_are_escaped(names, tmp_path):
    estimator = build_named_estimator(names)
    u, y_init, expected = build_export_case(estimator)
    namespace = load_python_source(estimator.export("python"))
    assert [*namespace["INPUTS"], *namespace["OUTPUTS"]] == names
    assert_equal_to_roundoff(namespace["simulate"](u, y_init), expected)
    assert_equal_to_roundoff(
        simulate_c_source(estimator.export("c"), tmp_path, u, y_init), expected
    )


@requires_gcc
def test_two_models_link_into_one_program(tmp_path):
    for name in ("plant", "sensor"):
        MODEL_CASES["shapes"].export("c", tmp_path / f"{name}.c", name=name)
    (tmp_path / "main.c").write_text(
        '#define PLANT_DECLARATIONS_ONLY\n#include "plant.c"\n#include "sensor.c"\n'
        "int main(void) { plant_state p; sensor_state s; double z[3] = {0};\n"
        "return plant_init(&p, 3, z, z) + sensor_init(&s, 3, z, z); }\n"
    )
    subprocess.run(
        [*GCC_COMMAND, "-O2", "main.c", "plant.c", "-o", "main", "-lm"], cwd=tmp_path, check=True
    )
    subprocess.run([tmp_path / "main"], check=True)


def test_latex_matches_expected_equation():
    estimator = build_fixed_estimator(
        ["flow_in"], ["y1"],
        build_equation("y1", (-0.5, f("y1", 1, power=2)), (2e-7, f("flow_in", 0, offset=3.0)),
                 clip_limits=(0, 1)),
    )  # fmt: skip
    assert estimator.export("latex").splitlines()[1:-1] == [
        r"\widetilde{y_{1}}[t] &= - 0.5\,y_{1}[t-1]^{2} + "
        r"2 \cdot 10^{-7}\,\left(\text{flow\_in}[t] - 3\right) \\",
        r"y_{1}[t] &= \min\left(\max\left(\widetilde{y_{1}}[t], 0\right), 1\right)",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_latex_compiles(tmp_path):
    body = "".join(
        estimator.export("latex")
        for estimator in [*MODEL_CASES.values(), build_named_estimator(SPECIAL_NAMES)]
    )
    preamble = r"\documentclass{article}\usepackage{amsmath}\begin{document}"
    (tmp_path / "a.tex").write_text(preamble + body + r"\end{document}", encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, check=True, input=b"")


def test_invalid_arguments_raise_errors():
    with pytest.raises(ls.InputError, match=r"'python', 'c', 'fmu', 'latex', .* not 'rust'"):
        MODEL_CASES["shapes"].export("rust")
    with pytest.raises(ls.InputError, match="name must be"):
        MODEL_CASES["shapes"].export("c", name="a; b")
    with pytest.raises(ls.InputError, match="y_init"):
        MODEL_CASES["hidden state"].export("c", u=np.zeros(9))
