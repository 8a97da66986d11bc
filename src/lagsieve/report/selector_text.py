"""The plain-text summary of a fitted variable selector."""

from collections.abc import Iterator
from typing import Any

from lagsieve.formatting import (
    format_count,
    format_frame,
    format_number,
    format_table,
    indent_lines,
)
from lagsieve.variables.local.selector import LocalSelection

#: Maximum number of dropped variables in a table.
_MAX_DROPPED_ROWS = 5
#: Maximum number of variable names in a line.
_MAX_LISTED_NAMES = 20
#: Relative error reduction above which the summary explains why a variable is dropped.
_EXPLANATION_GAIN_THRESHOLD = 0.2
_DROP_REASON_TEXTS = {
    "excluded": "listed in exclude",
    "constant": "constant",
    "feedback": "controller feedback",
    "duplicate": "duplicate of another variable",
    "not significant": "not significant",
    "too small": "significant but with a gain below min_gain={min_gain}",
    "size": "beyond the selected subset size",
}


def generate_selector_blocks(selector: Any) -> Iterator[list[str]]:
    """Yield the paragraphs of the summary, each as a list of lines."""
    yield [f"Selected: {', '.join(selector.get_feature_names_out()) or 'none'}"]
    if hasattr(selector, "ranking_"):
        yield from _explain_first_dropped_variable(selector)
        yield from _generate_kernel_blocks(selector)
    elif hasattr(selector, "components_"):
        yield from _generate_additive_blocks(selector)
    else:
        yield from _generate_local_blocks(selector)
    if notes := list(_format_record_notes(selector)):
        yield notes


def _format_record_notes(selector: Any) -> Iterator[str]:
    if sentinel_row_count := len(selector.wild_rows_):
        yield f"Excluded: {format_count(sentinel_row_count, 'row')} with a sentinel value"
    for signal in selector.feedback_:
        yield (
            f"Feedback: {signal} depends on the output (closed loop), so {signal}[t] is not a "
            "candidate. Its lags are identifiable only from set point changes."
        )


def _explain_first_dropped_variable(selector: Any) -> Iterator[list[str]]:
    """Explain why the highest-ranked dropped variable is not significant, if its gain is large."""
    ranking = selector.ranking_
    row = next(ranking[~ranking.selected].itertuples(), None)
    if row and row.gain > _EXPLANATION_GAIN_THRESHOLD and row.strength < 1:
        yield [
            f"Undecided: {row.Index} reduces the squared error by {row.gain:.0%}, but on "
            f"{format_count(selector.n_rows_, 'row')} the best of {selector.n_features_in_} "
            f"variables may do that by chance (p {_format_p_value(row.p_value)}).",
            "Use more rows or fewer candidate variables for a conclusive test.",
        ]


def _generate_kernel_blocks(selector: Any) -> Iterator[list[str]]:
    rows = [
        [
            row.Index,
            "selected" if row.selected else "dropped",
            format_number(row.rss**0.5),
            *(
                format_number(100 * fraction, ".1f", "%")
                for fraction in (row.gain, row.unique_gain)
            ),
            _format_p_value(row.p_value),
            "" if row.test == "none" else row.test,
        ]
        for row in selector.ranking_.itertuples()
    ]
    header = ["ranking", "", "RMSE", "gain", "unique gain", "p", "test"]
    null_model_row = ["(none)", "", format_number(selector.rss_[0] ** 0.5), "", "", "", ""]
    yield indent_lines(format_table([header, null_model_row, *rows], left_aligned_count=2))
    yield [
        "A gain is the relative reduction of the squared error when a variable is added. The "
        "unique gain is conditional on all other selected variables."
    ]
    yield list(_format_dropped_variables(selector))
    yield list(_format_kernel_notes(selector))


def _format_p_value(p: float) -> str:
    return "<1e-99" if p < 1e-99 else format_number(p, ".2g")


def _format_dropped_variables(selector: Any) -> Iterator[str]:
    """Yield the number of scored rows, and then the dropped variables grouped by reason."""
    scored_row_count, row_count = selector.n_rows_, selector.n_samples_
    if scored_row_count == row_count:
        yield f"Scored: all {format_count(row_count, 'row')}"
    else:
        retest_suffix = "; dropped variables were then tested on all" if selector.leave_out else ""
        yield f"Scored: {scored_row_count:,} of {row_count:,} rows{retest_suffix}"
    for reason, group in selector.dropped_.sort_values("p_value", kind="stable").groupby("reason"):
        names = [
            f"{row.Index} (gain {100 * row.gain:.2g}%, p {_format_p_value(row.p_value)})"
            if reason in ("too small", "size") and row.test != "none"
            else row.Index
            for row in group.itertuples()
        ]
        overflow_suffix = (
            f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
        )
        reason_text = _DROP_REASON_TEXTS[reason].format(min_gain=f"{100 * selector.min_gain:.2g}%")
        yield f"Dropped, {reason_text}: {', '.join(names[:_MAX_LISTED_NAMES])}{overflow_suffix}"


def _format_kernel_notes(selector: Any) -> Iterator[str]:
    yield f"Stopped: {selector.stop_reason_}"
    if selector.search == "exact":
        guarantee = (
            "no subset of this size has a lower error on the scored rows at these bandwidths"
        )
        if isinstance(selector.bandwidth, str):
            guarantee += "; retuned bandwidths may favor another subset"
        yield f"Exact search: {guarantee if selector.certified_ else 'search budget exhausted'}"
    yield f"Borderline: {', '.join(selector.borderline_) or 'none'}"
    for variable, substitutes in selector.stand_ins_.items():
        yield f"  substitutes for {variable} with similar error: {', '.join(substitutes)}"
    dependence = selector.dependence_
    r_squared_values = dependence.r_squared[dependence.determined]
    dependent_variables = ", ".join(
        f"{name} (R^2 {r_squared:.2f})" for name, r_squared in r_squared_values.items()
    )
    yield f"Dropped, but functions of the selected variables: {dependent_variables or 'none'}"
    yield f"Residuals in row order: {selector.whiteness_}"


def _generate_additive_blocks(selector: Any) -> Iterator[list[str]]:
    components = selector.components_
    selected_components = components[components.selected].sort_values(
        "effect", ascending=False, kind="stable"
    )
    if len(selected_components):
        yield indent_lines(
            format_frame(selected_components[["effect", "garrote", "freedom"]].reset_index())
        )
        yield [
            "The effect is the standard deviation of a variable's component function. A linear "
            "component has one degree of freedom.",
            f"The nonnegative garrote penalty is {format_number(selector.penalty_)}.",
        ]


def _generate_local_blocks(selector: Any) -> Iterator[list[str]]:
    fractions = selector.shares_.sort_values(["selected", "active"], ascending=False, kind="stable")
    rows = [
        [
            row.Index,
            "selected" if row.selected else "dropped",
            f"{row.active:.1%}",
            f"{row.switches:.1%}",
        ]
        for row in fractions.iloc[: fractions.selected.sum() + _MAX_DROPPED_ROWS].itertuples()
        if row.selected or row.active
    ]
    if rows:
        yield indent_lines(
            format_table([["variable", "", "active in", "switches"], *rows], left_aligned_count=2)
        )
    regimes = [
        [f"{row.share:.1%}", ", ".join(row.variables) or "none", row.where or "everywhere"]
        for row in selector.regimes_.itertuples()
    ]
    if regimes:
        yield [
            "Regimes",
            *indent_lines(
                format_table([["rows", "active", "region"], *regimes], left_aligned_count=3)
            ),
        ]
    if selector.unsupported_share_:
        yield [f"{selector.unsupported_share_:.1%} of the rows have too few neighbors for a test."]


def format_local_selection(label: str, selection: LocalSelection) -> list[str]:
    """Format the value, active variables and gradient at the first point of `selection`."""
    if not selection.supported[0]:
        return [f"At {label}: unsupported, because this point has too few neighbors"]
    gradient_entries = zip(
        selection.variables, selection.gradient[0], selection.support[0], strict=True
    )
    rows = [
        [name, format_number(derivative)]
        for name, derivative, is_active in gradient_entries
        if is_active
    ]
    lines = format_table([["active", "gradient"], *rows]) if rows else ["no variable is active"]
    return [f"At {label}: value {format_number(selection.value[0])}", *indent_lines(lines)]
