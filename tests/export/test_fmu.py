"""FMUs under importers that follow the calling sequences of the FMI standard."""

import ctypes
import re
import subprocess
import zipfile
from collections import defaultdict
from pathlib import Path

import fmpy
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu

import lagsieve as ls
from tests.export.test_deployment import WARMUP_SAMPLE_COUNT, assert_close, build_deployment_case
from tests.export.test_export import GCC_COMMAND, requires_gcc
from tests.families import FAMILY_MODELS
from tests.models import (
    MODEL_CASES,
    SPECIAL_NAMES,
    build_equation,
    build_fixed_estimator,
    build_named_estimator,
    f,
)

pytestmark = requires_gcc

START_TIME = 5.0
FEEDTHROUGH_MODEL = MODEL_CASES["polynomial"]  # reads u[t], with a sample time of 0.1


@pytest.fixture(autouse=True)
def compile_with_warnings_as_errors(monkeypatch):
    monkeypatch.setenv("CC", " ".join(GCC_COMMAND))


def simulate_with_fmpy(path, model, u, sample_time, **options):
    """Return the outputs at the sample instants. Of the two rows of an event, take the last."""
    times = sample_time * np.arange(len(u))
    inputs = np.rec.fromarrays([times, *u.T], names=["time", *model.inputs])
    result = fmpy.simulate_fmu(path, stop_time=times[-1], input=inputs, **options)
    rows = np.searchsorted(result["time"], times + 1e-7 * sample_time) - 1
    return np.transpose([result[output][rows] for output in model.outputs])


class Importer:
    """Drives one instance of an FMU, and sets the inputs only when they change."""

    def __init__(self, path, interface="CoSimulation", has_event_mode=False):
        description = fmpy.read_model_description(path)
        directory = fmpy.extract(path, path.with_suffix(""))
        self.fmu = fmpy.instantiate_fmu(
            directory, description, interface, event_mode_used=has_event_mode
        )
        self.is_fmi3 = description.fmiVersion == "3.0"
        self.is_model_exchange = interface == "ModelExchange"
        self.has_event_mode = has_event_mode or self.is_model_exchange
        self.references = defaultdict(list)
        for variable in description.modelVariables:
            self.references[variable.causality].append(variable.valueReference)
        self.time, self.inputs = START_TIME, None

    def set_values(self, causality, values):
        setter = self.fmu.setFloat64 if self.is_fmi3 else self.fmu.setReal
        setter(self.references[causality], list(values))

    def set_inputs(self, values):
        if self.inputs != (values := list(values)):
            self.set_values("input", values)
        self.inputs = values

    def get_outputs(self):
        getter = self.fmu.getFloat64 if self.is_fmi3 else self.fmu.getReal
        return getter(self.references["output"])

    def initialize_instance(self, state, inputs, stop_time=None):
        self.time, self.inputs = START_TIME, None
        times = {"startTime": START_TIME, "stopTime": stop_time}
        if not self.is_fmi3:
            self.fmu.setupExperiment(**times)
        self.fmu.enterInitializationMode(**times if self.is_fmi3 else {})
        self.get_outputs()  # an importer may iterate over the initial values
        self.set_values("parameter", state)
        self.set_inputs(inputs)
        self.fmu.exitInitializationMode()

    def run_events(self, u, sample_time):
        """Return the outputs of an event at each sample instant. Begins and ends in Event Mode."""
        outputs = []
        for inputs in u:
            self.get_outputs()  # as in an algebraic loop, before the inputs are final
            self.set_inputs(inputs)
            outputs.append(self.get_outputs())
            update = self.fmu.updateDiscreteStates if self.is_fmi3 else self.fmu.newDiscreteStates
            *_, has_next_event, next_event_time = update()
            assert has_next_event
            assert next_event_time == pytest.approx(self.time + sample_time)
            if self.is_model_exchange:
                self.fmu.enterContinuousTimeMode()
                self.fmu.setTime(next_event_time)
            else:
                self.fmu.enterStepMode()
                assert not self.fmu.doStep(self.time, 0.25 * sample_time)[0]
                assert self.fmu.doStep(self.time + 0.25 * sample_time, 0.75 * sample_time)[0]
            assert self.get_outputs() == outputs[-1]
            self.fmu.enterEventMode()
            self.time += sample_time
        return outputs

    def run_steps(self, u, step_sizes):
        """Return the outputs before each step, in the sequence get, set, step."""
        outputs = []
        for inputs, step_size in zip(u, np.broadcast_to(step_sizes, len(u)), strict=True):
            outputs.append(self.get_outputs())
            self.set_inputs(inputs)
            self.fmu.doStep(self.time, step_size)
            self.time += step_size
        return outputs


@pytest.mark.parametrize("family", FAMILY_MODELS)
def test_default_fmu_is_valid_and_matches_simulate(family, tmp_path):
    estimator, path = FAMILY_MODELS[family], tmp_path / "plant.fmu"
    u, y, _, expected = build_deployment_case(estimator)
    estimator.export("fmu", path, u=u, y_init=y[:WARMUP_SAMPLE_COUNT])
    assert validate_fmu(str(path)) == []
    sample_time = 120.0 if family == "process" else 1.0  # FMI time is in seconds
    assert_close(
        simulate_with_fmpy(path, estimator.model_, u[WARMUP_SAMPLE_COUNT:], sample_time), expected
    )
    has_co_simulation = fmpy.read_model_description(path).coSimulation is not None
    assert has_co_simulation == (family != "state space")  # that model reads u[t]


@pytest.mark.parametrize(
    ("to", "interface"), [("fmu", "ModelExchange"), ("fmu3-cs", "CoSimulation")]
)
def test_feedthrough_has_no_delay_in_event_mode(to, interface, tmp_path):
    u, _, state, expected = build_deployment_case(FEEDTHROUGH_MODEL)
    FEEDTHROUGH_MODEL.export(to, path := tmp_path / "plant.fmu")
    assert validate_fmu(str(path)) == []
    importer = Importer(path, interface, has_event_mode=True)
    for _ in range(2):
        importer.initialize_instance(state, u[0])
        assert_close(importer.run_events(u[WARMUP_SAMPLE_COUNT:], 0.1), expected)
        importer.fmu.terminate()
        importer.fmu.reset()
    options = {"start_values": state.to_dict(), "use_event_mode": True}
    assert_close(
        simulate_with_fmpy(path, FEEDTHROUGH_MODEL.model_, u[WARMUP_SAMPLE_COUNT:], 0.1, **options),
        expected,
    )


def test_step_mode_delays_only_outputs_with_feedthrough(tmp_path):
    estimator, path = FAMILY_MODELS["state space"], tmp_path / "plant.fmu"
    u, _, state, expected = build_deployment_case(estimator)
    with pytest.warns(UserWarning, match="no direct feedthrough") as warning_records:
        estimator.export("fmu2-cs", path)
    assert warning_records[0].filename == __file__
    importer = Importer(path)
    importer.initialize_instance(state, u[WARMUP_SAMPLE_COUNT])
    expected[1:, 0] = expected[:-1, 0].copy()
    assert_close(importer.run_steps(u[WARMUP_SAMPLE_COUNT:], 1.0), expected)


@pytest.mark.parametrize("to", ["fmu", "fmu3-cs"])
def test_co_simulation_with_variable_steps_rollback_and_invalid_calls(to, tmp_path, capfd):
    estimator, path = FAMILY_MODELS["narx"], tmp_path / "plant.fmu"
    inputs, y, state, expected = build_deployment_case(estimator)
    u = inputs[WARMUP_SAMPLE_COUNT:]
    description = estimator.export(to, path, u=inputs, y_init=y[:WARMUP_SAMPLE_COUNT])
    assert all(f'start="{value}"' in description for value in state.tolist())
    importer = Importer(path)
    fmu = importer.fmu
    with pytest.raises(FMICallException):
        fmu.doStep(0.0, 1.0)
    importer.initialize_instance(state, u[0], stop_time=START_TIME + len(u))
    serialized_state = fmu.serializeFMUState(saved_state := fmu.getFMUState())
    assert_close(importer.run_steps(u[::5], 5.0), expected[::5])  # u changes every 5 samples

    for snapshot in (saved_state, fmu.deserializeFMUState(serialized_state)):
        fmu.setFMUState(snapshot)
        fmu.freeFMUState(snapshot)
        importer.time, importer.inputs = START_TIME, None
        inputs = np.repeat(u, 3, axis=0) + np.tile([[0], [1], [2]], (len(u), 1))
        outputs = importer.run_steps(inputs, np.tile([0.2, 0.7, 0.1], len(u)))
        # Inputs between sample instants are ignored.
        assert_close(outputs, np.repeat(expected, 3, axis=0))

    for message, call in {
        "after stopTime": lambda: fmu.doStep(importer.time, 1.0),
        "not the end of the previous step": lambda: fmu.doStep(START_TIME, 1.0),
        "not negative": lambda: fmu.doStep(importer.time, np.nan),
        "only inputs can be set": lambda: importer.set_values("parameter", state),
        "not a serialized state": lambda: fmu.deserializeFMUState(bytes(len(serialized_state))),
        "ExitInitializationMode is not allowed": fmu.exitInitializationMode,
    }.items():
        with pytest.raises(FMICallException):
            call()
        assert message in capfd.readouterr().out
    prefix = "fmi3" if importer.is_fmi3 else "fmi2"
    for function in ("Reset", "Terminate", "ExitInitializationMode"):
        assert fmu.dll[prefix + function](ctypes.c_void_p()) == 3  # the status Error


def test_divergence_returns_error_until_reset(tmp_path):
    estimator = build_fixed_estimator(
        "u", "y", build_equation("y", (1, f("y", 1, power=2)), (1, f("u", 1)))
    )
    estimator.export("fmu", path := tmp_path / "plant.fmu")
    importer = Importer(path)
    importer.initialize_instance([2.0, 0.0], [0.0])
    with pytest.raises(FMICallException):
        importer.run_steps(np.zeros((50, 1)), 1.0)
    importer.fmu.reset()
    importer.initialize_instance([0.5, 0.0], [0.0])
    assert importer.run_steps(np.zeros((2, 1)), 1.0) == [[0.25], [0.0625]]


def test_fmu_starts_at_equilibrium_by_default(tmp_path):
    FEEDTHROUGH_MODEL.export("fmu", path := tmp_path / "plant.fmu", name="plant")
    result = fmpy.simulate_fmu(path, stop_time=2)
    np.testing.assert_allclose(result["y"], FEEDTHROUGH_MODEL.steady_state(0))


def test_time_series_step_size_is_sample_time_in_seconds(tmp_path):
    decay_equation = build_equation("y", (0.1,), (0.8, f("y", 1)))
    estimator = build_fixed_estimator("", "y", decay_equation, sample_time=100.0, time_unit="ms")
    path = tmp_path / "a.fmu"
    assert 'stepSize="0.1"' in estimator.export("fmu", path, y_init=[2.0])
    assert validate_fmu(str(path)) == []
    result = fmpy.simulate_fmu(path, stop_time=1)
    assert_close(result["y"], estimator.simulate(None, [2.0], n_samples=12)[1:])


@pytest.mark.parametrize(("to", "prefix"), [("fmu", "fmi2"), ("fmu3-cs", "fmi3")])
def test_sources_of_two_fmus_link_with_function_prefixes(to, prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    for name, estimator in (("a", MODEL_CASES["shapes"]), ("b", FAMILY_MODELS["average"])):
        with pytest.warns(UserWarning, match="no C compiler"):
            estimator.export(to, tmp_path / f"{name}.fmu")
        with zipfile.ZipFile(tmp_path / f"{name}.fmu") as archive:
            assert not any(file.startswith("binaries") for file in archive.namelist())
            archive.extractall(tmp_path / name)
        define = f"-D{prefix.upper()}_FUNCTION_PREFIX={name}_"
        command = [
            *GCC_COMMAND,
            define,
            "-fPIC",
            "-c",
            f"{name}/sources/model_fmi.c",
            "-o",
            f"{name}.o",
        ]
        subprocess.run(command, cwd=tmp_path, check=True)
    subprocess.run(["gcc", "-shared", "a.o", "b.o", "-o", "ab.so", "-lm"], cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "ab.so"))
    header = (Path(fmpy.__file__).parent / "c-code" / f"{prefix}Functions.h").read_text()
    functions = re.findall(rf"{prefix}FullName\(({prefix}\w+)\)", header)
    assert len(functions) > 40
    assert all(hasattr(library, f"{name}_{function}") for name in "ab" for function in functions)


def test_special_characters_in_fmu_names_are_escaped(tmp_path):
    names = [*SPECIAL_NAMES, "u[t-1]", "u", "time", "\0", "y"]
    build_named_estimator(names).export("fmu", tmp_path / "a.fmu")
    assert validate_fmu(str(tmp_path / "a.fmu")) == []
    actual_names = [
        variable.name for variable in fmpy.read_model_description(tmp_path / "a.fmu").modelVariables
    ]
    assert actual_names[:14] == names[:14]


def test_fmu_export_requires_path():
    with pytest.raises(ls.InputError, match="needs a path"):
        FAMILY_MODELS["narx"].export("fmu")
