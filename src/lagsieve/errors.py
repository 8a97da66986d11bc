"""The exceptions for invalid input and divergence. Any other exception is an internal error."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self


class Option(NamedTuple):
    """A keyword argument named in a message. `value` is "" for none, or `...` for any value."""

    name: str
    value: Any = ""

    def __str__(self) -> str:
        if self.value == "":
            return self.name
        return f"{self.name}={'...' if self.value is ... else repr(self.value)}"


class Message(str):
    """The text of an error, warning or note, joined from strings, options and other messages.

    The string shows each `Option` in Python syntax. `fragments` lets the command line show them as
    flags. An f-string discards `fragments`, so extend it as `Message("file: ", message)`.
    """

    fragments: tuple[str | Option, ...]

    def __new__(cls, *fragments: str | Option) -> Self:
        message = super().__new__(cls, "".join(map(str, fragments)))
        message.fragments = tuple(
            nested_fragment
            for fragment in fragments
            for nested_fragment in getattr(fragment, "fragments", [fragment])
        )
        return message

    @property
    def options(self) -> list[Option]:
        return [fragment for fragment in self.fragments if isinstance(fragment, Option)]

    def format_options(self, format_option: Callable[[Option], str]) -> str:
        """Return the text with each `Option` formatted by `format_option`."""
        return "".join(
            format_option(fragment) if isinstance(fragment, Option) else fragment
            for fragment in self.fragments
        )


class InputError(ValueError):
    """The data, a file or an option is invalid. The message says what to change.

    Attributes
    ----------
    options : list of (name, value)
        The keyword arguments that the message names. The value is `...` if any value applies,
        and "" if the message is about the argument itself.
    """

    def __init__(self, *fragments: str | Option) -> None:
        self.message = Message(*fragments)
        self.options = self.message.options
        super().__init__(self.message)

    def add_context(self, context: str) -> Self:
        """Return a copy whose message starts with `context`, such as a file name."""
        return type(self)(context, self.message)


class AmbiguousFileError(InputError):
    """A file can be parsed in several ways. Pass one of `options` to `read` to select one."""

    @classmethod
    def from_choices(cls, cause: str, name: str, *values: Any) -> Self:
        """Build an error that states `cause` and offers the `values` of the option `name`."""
        choices: list[str | Option] = []
        for value in values:
            choices += " or ", Option(name, value)
        return cls(f"{cause}: give ", *choices[1:])


class DivergenceError(ArithmeticError):
    """A simulation diverged. `sample` is the zero-based index within its experiment."""

    cause: str | None = None

    def __init__(self, sample: int, experiment: int | None = None) -> None:
        super().__init__(sample, experiment)
        self.sample, self.experiment = sample, experiment

    @staticmethod
    def from_cause(
        cause: str | None, sample: int, experiment: int | None = None
    ) -> DivergenceError:
        """Return a `DomainError` if `cause` describes an undefined term, else a plain error."""
        if cause:
            return DomainError(sample, experiment, cause)
        return DivergenceError(sample, experiment)

    @property
    def location(self) -> str:
        suffix = "" if self.experiment is None else f" of experiment {self.experiment + 1}"
        return f"sample {self.sample}{suffix}"

    def __str__(self) -> str:
        return f"the model diverged at {self.location}"


class DomainError(DivergenceError, InputError):
    """A term is undefined at `sample`, as sqrt(x) is for x < 0. `cause` names the term.

    It is both invalid input and the end of a simulation, so handlers of either catch it.
    """

    def __init__(self, sample: int, experiment: int | None, cause: str) -> None:
        self.sample, self.experiment, self.cause = sample, experiment, cause
        self.args = sample, experiment, cause
        self.message, self.options = Message(str(self)), []

    def add_context(self, context: str) -> Self:
        return type(self)(self.sample, self.experiment, f"{context}{self.cause}")

    def __str__(self) -> str:
        return f"{self.cause} at {self.location}"


class TooFewRowsError(InputError):
    """A record is too short, or has too many missing samples, for the lags."""
