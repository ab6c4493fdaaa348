"""The chart of a run's loss and score."""

import io

import numpy as np

from darknet_cli.training.history import History

MAX_POINTS = 2000


def draw_chart(history: History, title: str, score_name: str, last_iteration: int, highest_loss: float) -> bytes:
    """A PNG file. It takes a fraction of a second, however long the run."""
    from matplotlib.figure import Figure  # Without pyplot, there is no window system to look for.

    iteration, loss, average, _, _, score = history.rows.T
    shown = np.unique(np.linspace(0, len(iteration) - 1, MAX_POINTS).astype(int))
    figure = Figure(figsize=(10, 7), dpi=100)
    axes = figure.add_axes((0.08, 0.08, 0.84, 0.85))
    axes.plot(iteration[shown], loss[shown], color="tab:blue", alpha=0.25, linewidth=0.6)
    axes.plot(iteration[shown], average[shown], color="tab:blue")
    # The first losses can be a hundred times the later ones, and would flatten the rest of the curve.
    top = min(1.05 * loss.max(), max(highest_loss, 2 * np.median(average)), 6 * np.median(average))
    bottom = min(0, 1.05 * loss.min())
    axes.set(xlim=(0, max(last_iteration, iteration[-1])), ylim=(bottom, top if top > bottom else bottom + 1))
    axes.set_xlabel("iteration")
    axes.set_ylabel("loss", color="tab:blue")
    axes.grid(alpha=0.3)
    summary = f"{title}: iteration {iteration[-1]:.0f}, average loss {average[-1]:.4g}"
    if (scored := ~np.isnan(score)).any():
        percent = 100 * score[scored]
        right = axes.twinx()
        right.plot(iteration[scored], percent, color="tab:red", marker="o", markersize=3, clip_on=False)
        right.set_ylim(0, 100)
        right.set_ylabel(f"{score_name}, %", color="tab:red")
        summary += f", {score_name} {percent[-1]:.1f}% (best {percent.max():.1f}%)"
    axes.set_title(summary.encode("ascii", "replace").decode(), parse_math=False)
    file = io.BytesIO()
    figure.savefig(file, format="png", pil_kwargs={"compress_level": 1})
    return file.getvalue()
