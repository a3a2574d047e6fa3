import pytest

from simulations import coverage


@pytest.mark.parametrize("folds", [None, 5])
@pytest.mark.parametrize("design", ["independent", "count", "sampling", 4, 40])
def test_intervals_cover_the_truth_on_200_rows(tmp_path, design, folds):
    # So few trials allow for three misses in a hundred by chance. docs/methods.md has longer runs.
    assert min(coverage(tmp_path, design, 200, folds, trials=100).values()) >= 0.89
