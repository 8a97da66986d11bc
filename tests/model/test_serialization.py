import json
import random
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lagsieve as ls
from lagsieve.data.record import Period
from lagsieve.model.equations import Caution, Equation, GainConstraint, Model, StatePrior
from lagsieve.model.file_schema import EquationEntry, ModelEntry
from lagsieve.model.noise import Disturbance, ErrorVarianceModel, EstimationOptions, NoiseModel
from lagsieve.model.prediction import predict
from lagsieve.model.serialization import build_model_document, load_model, save_model
from lagsieve.model.simulation import simulate
from tests.model.reference import generate_random_model, generate_random_record


def build_full_model(seed, has_hidden_signal=True):
    """Return a model in which no field has its default value."""
    model, rng = generate_random_model(seed, has_hidden_signal), np.random.default_rng(seed)
    noise = NoiseModel(
        (0.3,),
        np.float64(0.01),
        0.02,
        (0.5, -0.1),
        ErrorVarianceModel(1.5, 0.25, 0.125),
        Disturbance(0.9, -0.2, 0.7),
        EstimationOptions(True, seed % 2 == 0, seed % 3 == 0, 4),
    )
    first_equation, *other_equations = model.equations
    first_equation = replace(
        first_equation,
        noise=noise,
        fixed_terms=frozenset(first_equation.terms[:1]),
        ensemble_output="y1" if has_hidden_signal else None,
        gain_constraints=(GainConstraint("u1", (0.0, np.inf)),),
    )
    prior = StatePrior(
        model.state_variables[:2], rng.normal(size=2), rng.normal(size=(2, 2)), np.eye(2) / 7, 5
    )
    alternative = generate_random_model(seed + 1)
    return replace(
        model,
        equations=(first_equation, *other_equations),
        covariance=np.eye(model.n_terms) / 3,
        sample_time=0.1,
        time_unit="s",
        notes=("é",),
        priors=(prior,),
        cautions=(Caution("drift", "y1", "It drifts."),),
        alternatives=(
            replace(alternative, covariance=np.eye(alternative.n_terms), weights=(0.5, 0.0)),
        ),
        weights=(0.5, 1.0),
        periods={"u1": Period(0.0, 360.0, None, 12.5), "y1": Period(-180.0, 180.0, "u1", -0.5)},
    )


def to_comparable(value):
    if isinstance(value, Model | StatePrior):
        return {field.name: to_comparable(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, np.ndarray):
        return value.tolist()
    return tuple(map(to_comparable, value)) if isinstance(value, tuple) else value


@given(st.integers(0, 10_000), st.booleans())
def test_round_trip_preserves_fields_and_simulation(tmp_path_factory, seed, has_hidden_signal):
    path = tmp_path_factory.mktemp("models") / "model.json"
    model, record = build_full_model(seed, has_hidden_signal), generate_random_record(seed)
    save_model(model, path)
    loaded_model = load_model(path)
    assert to_comparable(loaded_model) == to_comparable(model)
    np.testing.assert_array_equal(simulate(loaded_model, record, 9), simulate(model, record, 9))


def test_schema_covers_every_model_field():
    assert {field.name for field in fields(Model)} == set(ModelEntry.__struct_fields__)
    equation_fields = {field.name for field in fields(Equation)} - {"coefficients", "fixed_terms"}
    assert equation_fields == set(EquationEntry.__struct_fields__)


def test_version_3_keys_and_order_are_fixed():
    document = build_model_document(build_full_model(0))
    equation = document["equations"][0]
    noise, term = equation["noise"], next(term for term in equation["terms"] if term["factors"])
    expected_keys = [
        (
            document,
            "format version inputs outputs sample_time time_unit equations ranges notes cautions "
            "covariance priors alternatives weights periods system prediction_horizon",
        ),
        (equation, "signal terms clip noise stands_for gains"),
        (term, "text coefficient fixed factors"),
        (term["factors"][0], "variable shape power offset scale minus limits"),
        (noise, "coefficients variance run_variance autoregression scatter disturbance criterion"),
        (noise["scatter"], "level slope growth"),
        (noise["disturbance"], "first second share"),
        (noise["criterion"], "run disturbance shrinkage horizon network"),
        (document["priors"][0], "variables mean slopes precision window"),
        (document["periods"]["y1"], "low high command offset"),
        (document["cautions"][0], "kind signal message"),
    ]
    for entry, keys in expected_keys:
        assert list(entry) == keys.split()


def test_invalid_model_is_not_saved(tmp_path):
    model = generate_random_model(0)
    invalid_equation = replace(model.equations[0], noise=NoiseModel(variance=np.nan))
    with pytest.raises(ValueError, match=r"not saved.*noise\.variance"):
        save_model(model.replace_equation(invalid_equation), tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["version_1.json", "version_1_hidden.json", "version_2.json"])
def test_migration_preserves_all_fields(name):
    def select_old_keys(new_node, old_node):
        if isinstance(old_node, dict):
            return {key: select_old_keys(new_node[key], child) for key, child in old_node.items()}
        return (
            list(map(select_old_keys, new_node, old_node, strict=False))
            if isinstance(old_node, list)
            else new_node
        )

    path = Path(__file__).with_name(name)
    old_document = json.loads(path.read_text())
    assert select_old_keys(build_model_document(load_model(path)), old_document) == old_document | {
        "version": 3
    }


def test_version_1_file_loads():
    """Each released format version has a sample file here, which must never be edited."""
    model = ls.load(Path(__file__).with_name("version_1.json"))
    assert model.terms_.term.tolist() == ["y[t-1]", "max(0, u[t-2] - 0.5)^2"]
    assert model.noise_.tolist() == [0.3]
    np.testing.assert_allclose(model.simulate([1.5, 3, 0, 0], [0, 1]), [0, 1, 2.5, 4])


def test_version_2_file_loads_whole():
    path = Path(__file__).with_name("version_2.json")
    expected = json.loads(path.read_text())
    assert expected["version"] == 2
    assert expected["alternatives"]
    for entry in (expected, *expected["alternatives"]):
        entry.update(weights=[], periods={}, system=None, prediction_horizon=None)
        for equation in entry["equations"]:
            equation["noise"]["criterion"]["network"] = False
    assert build_model_document(load_model(path)) == expected | {"version": 3}


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "[]", "not a lagsieve model"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text.replace('"version": 3', '"version": 4'), "version 4.*upgrade"),
        (lambda text: text.replace('"high": 360.0', '"high": 0.0'), "low is not below"),
        (lambda text: text.replace('"command": "u1"', '"command": "y2"'), "names no input"),
        (lambda text: text.replace('"offset"', '"ofset"'), "unknown field `ofset`"),
        (lambda text: text.replace('"lag": 1', '"lag": -1'), r">= 0 - at .*\.lag"),
        (lambda text: text.replace('"lag": 1', '"lag": 0'), "read before it is computed"),
        (lambda text: text.replace('"signal": "u1"', '"signal": "w"'), "unknown signal 'w'"),
        (lambda text: text.replace('"variance": 0.0', '"variance": NaN'), "damaged"),
        (lambda text: text.replace('"variance": 0.01', '"variance": -1'), "noise.variance"),
        (lambda text: text.replace('"first": 0.9', '"first": 1.5'), "disturbance.first"),
        (lambda text: text.replace('"stands_for": "y1"', '"stands_for": "u1"'), "no output"),
        (lambda text: text.replace('"mean": [', '"mean": [1,'), "mean is not 1 x 2"),
        (lambda text: text.replace('"time_unit": "s",', ""), "missing.*time_unit"),
    ],
)
def test_corrupt_file_raises_error(tmp_path, corrupt_text, message):
    path = tmp_path / "model.json"
    save_model(build_full_model(0), path)
    path.write_text(corrupt_text(path.read_text()))
    with pytest.raises(ValueError, match=message):
        ls.load(path)


@pytest.mark.parametrize("bounds", [[0, 1e308], [-1e200, 1]])
def test_overflowing_training_range_is_rejected_at_load(tmp_path, bounds):
    document = build_model_document(build_full_model(0))
    document["ranges"]["y1"] = bounds
    (path := tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ls.InputError, match=r"damaged.*ranges"):
        ls.load(path)


def generate_entries(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from generate_entries(node[key])


def test_fuzzed_file_is_rejected_or_simulates(tmp_path):
    rng, path, rejected_count = random.Random(0), tmp_path / "model.json", 0
    fuzz_values = [
        None,
        True,
        -1,
        0,
        7,
        10**400,
        1e308,
        -1e-320,
        "",
        "y1",
        "x",
        [],
        [None],
        {},
        [2, 1],
    ]
    for iteration in range(400):
        document = build_model_document(
            build_full_model(iteration % 5, has_hidden_signal=iteration % 2 == 1)
        )
        if iteration % 4 == 0:
            document = json.loads(Path(__file__).with_name("version_1.json").read_text())
        node, key = rng.choice(list(generate_entries(document)))
        node[key] = rng.choice(fuzz_values)
        path.write_text(json.dumps(document))
        try:
            model = load_model(path)
        except ValueError:
            rejected_count += 1
            continue
        if (model.inputs, model.outputs) == (("u1", "u2"), ("y1", "y2")):
            with suppress(ls.DivergenceError), np.errstate(all="ignore"):
                assert simulate(model, generate_random_record(0), 12).shape == (2, 90)
                assert predict(model, generate_random_record(0), 2).shape == (2, 90)
    assert 200 < rejected_count < 400


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    path.write_text(old_text := '{"format": "lagsieve-model"}')

    def raise_interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        save_model(generate_random_model(0), path)
    assert path.read_text() == old_text
    assert list(tmp_path.iterdir()) == [path]
