"""Draw the README's figure: a model of a measured pendulum, simulated on a held-out experiment.

    python -m benchmarks.picture TRAIN.csv TEST.csv docs/images/pendulum.png

The files hold the motor command u and the angle y of a propeller-driven pendulum, at 100 Hz. They
are two experiments of H. Ayala's group (github.com/helonayala/sysid), and not part of lagsieve.
"""

import argparse
from pathlib import Path
from textwrap import fill

from matplotlib.figure import Figure

import lagsieve as ls
from benchmarks.records import WARMUP_SAMPLE_COUNT

SAMPLE_TIME = 0.01  # seconds
LINE_WIDTH = 54  # characters per line of the model summary


def generate_summary_lines(model):
    for equation in model.model_.equations:
        yield f"{equation.signal}[t] ="
        for coefficient, term in zip(equation.coefficients, equation.terms, strict=True):
            yield f" {coefficient:<+12.5g}{term}".removesuffix(" 1")
    for note in model.model_.notes:
        yield "\n" + fill(note, LINE_WIDTH)
    for caution in model.cautions_.itertuples():
        yield "\n" + fill(f"Caution ({caution.kind}): {caution.message}", LINE_WIDTH)


def draw_figure(model, test):
    """Return the figure, and one line per model with its term count and test RMSE."""
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    ax, text_axes = figure.subplots(1, 2, width_ratios=(2.1, 1))
    time = SAMPLE_TIME * test.index
    ax.plot(time, test.y, color="0.15", linewidth=1.6, label="measured")
    results = []
    for name, estimator, color in ("NARX()", model, "C0"), ("best linear", model.linear_, "C1"):
        warmup_sample_count = max(WARMUP_SAMPLE_COUNT, estimator.warmup_)
        y_simulated = estimator.simulate(test[["u"]], test.y.iloc[:warmup_sample_count])
        error = ls.rmse(test.y.iloc[warmup_sample_count:], y_simulated.iloc[warmup_sample_count:])
        ax.plot(time, y_simulated, color=color, linewidth=1.2, label=f"{name}: RMSE {error:.2f}°")
        results.append(f"{name}: {len(estimator.terms_)} terms, test RMSE {error:.2f} degrees")
    ax.set(xlabel="time (s)", ylabel="angle y (degrees)", xmargin=0)
    ax.set_title("Free run on an experiment that the fit never saw", loc="left")
    ax.legend(loc="lower center", frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    text_axes.set_title("Found with no settings", loc="left")
    text_axes.text(
        0, 0.97, "\n".join(generate_summary_lines(model)), family="monospace", size=8, va="top"
    )
    text_axes.set_axis_off()
    return figure, results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "train", "test", "picture":
        parser.add_argument(name, type=Path)
    paths = parser.parse_args()
    train, test = ls.read(paths.train), ls.read(paths.test)
    model = ls.NARX().fit(train[["u"]], train.y)
    figure, results = draw_figure(model, test)
    figure.savefig(paths.picture, dpi=110)
    print(*results, f"Cautions: {', '.join(model.cautions_.kind) or 'none'}", sep="\n")


if __name__ == "__main__":
    main()
