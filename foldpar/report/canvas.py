"""The look that all pictures share."""

from typing import Any

from foldpar.wording import plain, shortened

try:
    from matplotlib import pyplot
except ImportError as error:
    raise ImportError(
        "Pictures need matplotlib: pip install matplotlib", name="matplotlib"
    ) from error

BLUE, ORANGE, GREY, RED = "#1f6fb2", "#e07b00", "#8a8f98", "#c0392b"


def axes(ax: Any, title: str, x_label: str, y_label: str, height: float = 4.2) -> Any:
    if ax is None:
        ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")[1]
    ax.set_title(label(title, 70), loc="left", fontsize=11)
    ax.set_xlabel(label(x_label, 70))
    ax.set_ylabel(label(y_label, 45))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(text: Any, width: int) -> str:
    """Users' text, short, and safe from being typeset as mathematics."""
    return shortened(plain(str(text)), width).replace("$", r"\$")


def legend(ax: Any, title: str | None = None, columns: int = 3) -> None:
    """Below the axes, where it hides nothing; but only a layout engine would make room there."""
    handles, _ = ax.get_legend_handles_labels()
    below = {"loc": "upper left", "bbox_to_anchor": (0, -0.17), "ncols": columns, "frameon": False}
    ax.legend(
        handles=handles,
        title=title,
        **(below if ax.get_figure(root=True).get_layout_engine() else {}),
        fontsize=9,
        title_fontsize=9,
        alignment="left",
    )


def count_along_x(ax: Any) -> None:
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
