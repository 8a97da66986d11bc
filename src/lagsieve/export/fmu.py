"""Export of an FMU for FMI 2.0 or FMI 3.0, which wraps the C export."""

import io
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

from lagsieve.data.time_units import convert_duration
from lagsieve.export.code import format_c_literal, format_state_elements, generate_source
from lagsieve.export.fmi_description import (
    FmuSpecification,
    find_feedthrough,
    format_build_description,
    format_model_description,
)
from lagsieve.model.equations import Model
from lagsieve.model.equilibrium import NO_EQUILIBRIUM_ERRORS, find_equilibrium
from lagsieve.model.linearization import get_full_state
from lagsieve.rendering import render_template
from lagsieve.runtime.arrays import Floats

FMU_FORMATS = ("fmu", "fmu2-cs", "fmu3-cs")

#: The system's name in FMI 2.0 and in FMI 3.0, and the suffix of a shared library.
_PLATFORMS = {
    "Linux": ("linux", "linux", "so"),
    "Darwin": ("darwin", "darwin", "dylib"),
    "Windows": ("win", "windows", "dll"),
}
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64", "i386": "x86", "i686": "x86"}


def build_fmu(model: Model, to: str, state: Floats | None, name: str) -> tuple[str, bytes]:
    """Return modelDescription.xml and the ZIP archive, for the format `to` of `FMU_FORMATS`.

    The FMU starts from `state`, which includes the past inputs, or at an equilibrium if that is
    None.
    """
    default_values, states = _compute_default_values(model), get_full_state(model)
    start_values = [default_values[signal] for signal in model.inputs + model.outputs]
    start_values += (
        [default_values[signal] for signal, _ in states] if state is None else state.tolist()
    )
    step_size = float(convert_duration(model.sample_time or 1.0, model.time_unit, "s"))
    code = generate_source(model, "c", None, name, is_embedded=True)
    token = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{code}{start_values}{step_size}{to}"))
    feedthrough = list(map(bool, find_feedthrough(model)))
    fmi_version, interfaces = _select_interfaces(to, any(feedthrough))
    specification = FmuSpecification(
        model, name, fmi_version, interfaces, token, step_size, start_values
    )
    sources = {
        f"{name}.c": code,
        specification.source_file: render_template(
            f"fmi{fmi_version}.c.jinja",
            **vars(specification),
            state_elements=format_state_elements(model, states),
            feedthrough=feedthrough,
            format_literal=format_c_literal,
        ),
    }
    if fmi_version == 3:
        sources["buildDescription.xml"] = format_build_description(specification)
    description = format_model_description(specification)
    files = {"modelDescription.xml": description.encode()}
    files |= {f"sources/{file}": text.encode() for file, text in sources.items()}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for file, content in (files | _compile_binaries(sources, specification)).items():
            entry = zipfile.ZipInfo(file)  # no timestamp, for reproducibility
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return description, buffer.getvalue()


def _compute_default_values(model: Model) -> dict[str, float]:
    """Return each signal's equilibrium value, or its range center if there is no equilibrium."""
    with suppress(*NO_EQUILIBRIUM_ERRORS):
        return dict(zip(model.signals, find_equilibrium(model, {}).tolist(), strict=True))
    return {signal: float(model.get_range_center(signal)) for signal in model.signals}


def _select_interfaces(to: str, has_feedthrough: bool) -> tuple[int, tuple[str, ...]]:
    """Return the FMI version and the interface types of a format.

    In Step Mode an importer reads the outputs before it sets the inputs, so direct feedthrough
    needs Event Mode. Every Model Exchange importer has it, and in FMI 3.0 Co-Simulation it is
    optional. Importers prefer Co-Simulation, so "fmu" offers it only where Step Mode is exact.
    """
    if to == "fmu":
        return 2, ("ModelExchange",) if has_feedthrough else ("ModelExchange", "CoSimulation")
    if to == "fmu2-cs" and has_feedthrough:
        warnings.warn(
            "FMI 2.0 Co-Simulation has no direct feedthrough, so an output that reads u[t] is one "
            "sample late. To avoid the delay, use the format 'fmu', or 'fmu3-cs' in Event Mode",
            stacklevel=5,
        )
    return 2 if to == "fmu2-cs" else 3, ("CoSimulation",)


def _get_platform_directory(fmi_version: int) -> str:
    """Return this platform's directory under binaries/."""
    fmi2_system, fmi3_system, _ = _PLATFORMS[platform.system()]
    if fmi_version == 2:
        return f"{fmi2_system}{64 if sys.maxsize > 2**32 else 32}"
    machine = platform.machine().lower()
    return f"{_ARCHITECTURES.get(machine, machine)}-{fmi3_system}"


def _compile_binaries(sources: dict[str, str], specification: FmuSpecification) -> dict[str, bytes]:
    """Compile `sources` for this platform, and return the shared library by archive path.

    The compiler is the one in the environment variable CC, or else cc, gcc or clang. If there is
    none, warn and return no files.
    """
    configured_compiler = shlex.split(os.environ.get("CC", ""))
    compiler = configured_compiler or list(filter(shutil.which, ("cc", "gcc", "clang")))[:1]
    if not (compiler and shutil.which(compiler[0])) or platform.system() not in _PLATFORMS:
        warnings.warn(
            "no C compiler was found, so the FMU contains only sources, which the importer must "
            "compile. Install gcc or clang, or set the environment variable CC to a compiler",
            stacklevel=5,
        )
        return {}
    library = f"{specification.name}.{_PLATFORMS[platform.system()][-1]}"
    flags = ["-std=c99", "-O2", "-ffp-contract=off", "-fPIC", "-fvisibility=hidden", "-shared"]
    with tempfile.TemporaryDirectory() as build_directory:
        for file, text in sources.items():
            Path(build_directory, file).write_text(text, encoding="utf-8")
        command = [*compiler, *flags, specification.source_file, "-o", library, "-lm"]
        process = subprocess.run(
            command, cwd=build_directory, capture_output=True, errors="replace"
        )
        if process.returncode:
            raise OSError(
                f"{compiler[0]} could not compile the FMU: {process.stderr.strip()[:500]}"
            )
        platform_directory = _get_platform_directory(specification.fmi_version)
        return {
            f"binaries/{platform_directory}/{library}": Path(build_directory, library).read_bytes()
        }
