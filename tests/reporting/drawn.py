"""Running the pipeline, and reading its figures back from matplotlib."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.text import Text

from logitlab.reporting import report


def draw(project, concepts=False):
    """Run the pipeline. Returns the canvas behind each PNG file, once its layout has passed."""
    canvases, original = {}, report.picture_of

    def recording(chart, lettering):
        used = []
        picture = original(lambda canvas: (used.append(canvas), chart(canvas)), lettering)
        assert_tidy(used[0])
        canvases[picture.png] = used[0]
        return picture

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "thread_count", lambda: 1)
        patch.setattr(report, "picture_of", recording)
        if not concepts:  # which are the same for every table
            patch.setattr(report, "concept_charts", dict)
        project.run(until="plot")
    return {file.stem: canvases[file.read_bytes()] for file in files(project)}


def assert_tidy(canvas):
    """No text is cut off by the edge or lies on other text."""
    figure, axes = canvas.figure, canvas.axes
    shown = [*figure.texts, *(text for legend in figure.legends for text in legend.get_texts())]
    for axis in (axes.xaxis, axes.yaxis):
        low, high = sorted(axis.get_view_interval())
        ticks = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=True)
        shown += [text for place, text in ticks if low <= place <= high]
    boxes = [(t.get_text(), t.get_window_extent().padded(-1)) for t in shown if t.get_text()]
    for text, box in boxes:
        assert all(figure.bbox.contains(*corner) for corner in box.corners()), (canvas.title, text)
    for (text, box), (other, its_box) in combinations(boxes, 2):
        assert not box.overlaps(its_box), (canvas.title, text, other)


def files(project):
    return sorted((project.root / "reports/figures").iterdir())


def lines(canvas, gid):
    points = np.vstack([line.get_xydata() for line in canvas.axes.lines if line.get_gid() == gid])
    return points[np.isfinite(points).all(axis=1)]


def marks(canvas):
    dots = [line for line in canvas.axes.lines if line.get_linestyle() == "None"]
    return np.vstack([line.get_xydata() for line in dots])


def texts(canvas):
    return [text.get_text() for text in canvas.figure.findobj(Text)]
