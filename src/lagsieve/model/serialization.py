"""Saving and loading of model files: versioned JSON, described in docs/model-file.md."""

import codecs
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from lagsieve.data.atomic_write import write_text
from lagsieve.errors import InputError
from lagsieve.model.equations import Model
from lagsieve.model.file_schema import FORMAT, VERSION, ModelFile, NoiseEntry
from lagsieve.model.noise import EstimationOptions, NoiseModel

MAX_BYTES = 256 * 2**20


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write `model` to `path` atomically, after validating that the file would load."""
    document = build_model_document(model)
    try:
        _decode_model(document)
    except ValueError as error:
        raise InputError(f"the model was not saved, since it would not load: {error}") from None
    write_text(path, msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n")


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read and validate a model file of any released version. Loading executes no code."""
    if Path(path).stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MB, the limit for a model file")
    try:
        document = msgspec.json.decode(Path(path).read_bytes().removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a model file, or is damaged: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path} is not a lagsieve model file")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than this lagsieve reads ({VERSION}): "
            "upgrade lagsieve"
        )
    try:
        document = _migrate_version_1(document) if version == 1 else document
        # Version 3 only adds keys that have defaults.
        return _decode_model(document | {"version": 3} if version in (1, 2) else document)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _migrate_version_1(document: dict[str, Any]) -> dict[str, Any]:
    """Convert a version 1 `document` to version 2, which only adds fields, with their defaults."""
    # schema validation then reports the error and its path
    with suppress(KeyError, TypeError):
        document["equations"] = [
            {"stands_for": None} | equation | {"noise": _migrate_version_1_noise(equation["noise"])}
            for equation in document["equations"]
        ]
    default_fields: dict[str, Any] = {
        "time_unit": None,
        "cautions": [],
        "priors": [],
        "alternatives": [],
    }
    return default_fields | document | {"version": 2}


def _migrate_version_1_noise(noise: dict[str, Any]) -> dict[str, Any]:
    """Add the version 2 fields. Only a simulation-error fit wrote a `run_variance`."""
    options = EstimationOptions(is_simulation_error=noise["run_variance"] is not None)
    return _to_json_types(NoiseEntry.from_model(NoiseModel(estimation_options=options))) | noise


def build_model_document(model: Model) -> dict[str, Any]:
    """Return the contents of the model file for `model`, as JSON types."""
    return _to_json_types(ModelFile.from_model(model))


def _decode_model(document: dict[str, Any]) -> Model:
    """Validate and decode a `document` of the current version. Raise ValueError if invalid."""
    return msgspec.convert(document, ModelFile).to_model()


def _to_json_types(entry: msgspec.Struct) -> dict[str, Any]:
    """Round-trip through JSON, so that NumPy scalars become numbers and infinities None."""
    return msgspec.json.decode(msgspec.json.encode(entry, enc_hook=lambda value: value.tolist()))
