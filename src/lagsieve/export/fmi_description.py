"""The XML files of an FMU, for FMI 2.0 and FMI 3.0."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from lagsieve.data.record import Variable
from lagsieve.export.code import describe_periods
from lagsieve.formatting import escape_unprintable
from lagsieve.model.equations import Model
from lagsieve.model.linearization import get_full_state
from lagsieve.model.term import collect_variables


@dataclass(frozen=True)
class FmuSpecification:
    """The data that an FMU's XML description and its C interface share.

    `start_values` has one value per value reference: the inputs, the outputs, then the state with
    the past inputs. `interfaces` are the names of the XML elements, "ModelExchange" and
    "CoSimulation".
    """

    model: Model
    name: str
    fmi_version: int
    interfaces: tuple[str, ...]
    token: str
    step_size: float
    start_values: list[float]

    @property
    def source_file(self) -> str:
        """The name of the one file to compile."""
        return f"{self.name}_fmi.c"


def find_feedthrough(model: Model) -> list[list[int]]:
    """Return, for each output, the indices of the inputs that it depends on at lag 0."""
    inputs_by_signal = {name: {index} for index, name in enumerate(model.inputs)}
    for equation in model.equations:
        variables = collect_variables(equation.terms)
        undelayed_inputs = [
            inputs for name, inputs in inputs_by_signal.items() if Variable(name, 0) in variables
        ]
        inputs_by_signal[equation.signal] = set().union(*undelayed_inputs)
    return [sorted(inputs_by_signal[output]) for output in model.outputs]


def format_model_description(fmu: FmuSpecification) -> str:
    """Return the text of modelDescription.xml."""
    root = Element("fmiModelDescription", fmiVersion=f"{fmu.fmi_version}.0", modelName=fmu.name)
    root.set("guid" if fmu.fmi_version == 2 else "instantiationToken", fmu.token)
    if fmu.model.periods:
        root.set("description", " ".join(describe_periods(fmu.model)))
    root.set("generationTool", f"lagsieve {version('lagsieve')}")
    for interface in fmu.interfaces:
        _add_interface(root, fmu, interface)
    if has_unit := bool(fmu.model.sample_time and fmu.model.time_unit):
        unit = SubElement(SubElement(root, "UnitDefinitions"), "Unit", name="s")
        SubElement(unit, "BaseUnit", s="1")
    SubElement(SubElement(root, "LogCategories"), "Category", name="logStatusError")
    SubElement(root, "DefaultExperiment", startTime="0", stepSize=repr(fmu.step_size))
    _add_variables(SubElement(root, "ModelVariables"), fmu, {"unit": "s"} if has_unit else {})
    _add_structure(SubElement(root, "ModelStructure"), fmu)
    return _serialize_xml(root)


def format_build_description(fmu: FmuSpecification) -> str:
    """Return the text of buildDescription.xml, which lists the sources in FMI 3.0."""
    root = Element("fmiBuildDescription", fmiVersion="3.0")
    configuration = SubElement(root, "BuildConfiguration", modelIdentifier=fmu.name)
    files = SubElement(configuration, "SourceFileSet", language="C99")
    SubElement(files, "SourceFile", name=fmu.source_file)
    return _serialize_xml(root)


def _add_interface(root: Element, fmu: FmuSpecification, interface: str) -> None:
    element = SubElement(root, interface, modelIdentifier=fmu.name)
    if fmu.fmi_version == 2:
        flags = [
            "canNotUseMemoryManagementFunctions",
            "canGetAndSetFMUstate",
            "canSerializeFMUstate",
        ]
        SubElement(SubElement(element, "SourceFiles"), "File", name=fmu.source_file)
    else:
        flags = ["hasEventMode", "canGetAndSetFMUState", "canSerializeFMUState"]
    is_co_simulation = interface == "CoSimulation"
    flags.append(
        "canHandleVariableCommunicationStepSize"
        if is_co_simulation
        else "completedIntegratorStepNotNeeded"
    )
    element.attrib |= dict.fromkeys(flags, "true")


def _add_variables(parent: Element, fmu: FmuSpecification, time_unit: dict[str, str]) -> None:
    model, states = fmu.model, get_full_state(fmu.model)
    causalities = ["input"] * len(model.inputs) + ["output"] * len(model.outputs)
    causalities += ["parameter"] * len(states) + ["independent"]
    variabilities = {"parameter": "fixed", "independent": "continuous"}
    names = _make_names_unique([*model.inputs, *model.outputs, *map(str, states), "time"])
    for reference, (name, causality) in enumerate(zip(names, causalities, strict=True)):
        attributes = {"name": name, "valueReference": str(reference), "causality": causality}
        attributes["variability"] = variabilities.get(causality, "discrete")
        type_attributes = time_unit if causality == "independent" else {}
        if causality in ("input", "parameter"):
            type_attributes = {"start": repr(fmu.start_values[reference])}
        if fmu.fmi_version == 2:
            SubElement(SubElement(parent, "ScalarVariable", attributes), "Real", type_attributes)
        else:
            SubElement(parent, "Float64", attributes | type_attributes)


def _add_structure(parent: Element, fmu: FmuSpecification) -> None:
    """Add the dependencies, by 1-based index in FMI 2.0 and by value reference in FMI 3.0."""
    key, base = ("index", 1) if fmu.fmi_version == 2 else ("valueReference", 0)
    input_count = len(fmu.model.inputs)
    parameters = range(input_count + len(fmu.model.outputs), len(fmu.start_values))
    for tag, parameter_references in (("Output", range(0)), ("InitialUnknown", parameters)):
        group = SubElement(parent, f"{tag}s") if fmu.fmi_version == 2 else parent
        for reference, inputs in enumerate(find_feedthrough(fmu.model), input_count):
            dependencies = " ".join(
                str(dependency + base) for dependency in (*inputs, *parameter_references)
            )
            attributes = {key: str(reference + base), "dependencies": dependencies}
            SubElement(group, "Unknown" if fmu.fmi_version == 2 else tag, attributes)


def _make_names_unique(names: Iterable[str]) -> list[str]:
    """Return names that are printable, not empty and all different, as FMI requires."""
    unique_names: dict[str, None] = {}
    for name in map(escape_unprintable, names):
        while not name or name in unique_names:
            name += "_"
        unique_names[name] = None
    return list(unique_names)


def _serialize_xml(root: Element) -> str:
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'
