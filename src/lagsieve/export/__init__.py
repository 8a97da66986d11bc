"""Export of a model as Python, C or LaTeX source, or as an FMU."""

import os
import re

from lagsieve.data.atomic_write import write_bytes, write_text
from lagsieve.errors import InputError
from lagsieve.export.code import generate_source
from lagsieve.export.fmu import FMU_FORMATS, build_fmu
from lagsieve.export.latex import format_latex
from lagsieve.model.equations import Model
from lagsieve.runtime.arrays import Floats

FORMATS = ("python", "c", "fmu", "latex", *FMU_FORMATS[1:])


def export_model(
    model: Model,
    to: str,
    path: str | os.PathLike[str] | None = None,
    state: Floats | None = None,
    name: str = "model",
) -> str:
    """Return `model` in the format `to`, and write it to `path` unless that is None.

    An FMU needs a path, and its modelDescription.xml is returned. `state` is the default initial
    state: values of `model.state_variables`, or for an FMU also of the past inputs. `name` is the
    prefix of the C identifiers.
    """
    if to not in FORMATS:
        raise InputError(f"to must be one of {', '.join(map(repr, FORMATS))}, not {to!r}")
    if not (isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)):
        raise InputError(f"name must be a letter and then letters, digits or _, not {name!r}")
    if to in FMU_FORMATS:
        if path is None:
            raise InputError(
                "an FMU is a ZIP archive, so it needs a path, such as path='plant.fmu'"
            )
        description, archive = build_fmu(model, to, state, name)
        write_bytes(path, archive)
        return description
    text = format_latex(model) if to == "latex" else generate_source(model, to, state, name)
    if path is not None:
        write_text(path, text)
    return text
