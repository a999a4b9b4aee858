import pytest
from hypothesis import given
from hypothesis import strategies as st

from runs.protocol.intervals import interval, upper_bound


def test_known_values():
    assert interval(5, 10) == pytest.approx((0.2366, 0.7634), abs=1e-4)
    assert interval(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)
    assert upper_bound(0, 100) == pytest.approx(1 - 0.05 ** (1 / 100))
    assert upper_bound(1, 10) == pytest.approx(0.3942, abs=1e-4)
    assert (interval(0, 0), upper_bound(0, 0), upper_bound(3, 3)) == ((0, 1), 1, 1)


@given(st.integers(0, 40), st.integers(1, 40))
def test_bounds_hold_the_rate_and_narrow_with_more_cases(count, rest):
    total = count + rest
    (low, high), (low_later, high_later) = interval(count, total), interval(2 * count, 2 * total)
    assert 0 <= low <= low_later <= count / total <= high_later <= high <= 1
    assert count / total < upper_bound(2 * count, 2 * total) < upper_bound(count, total) <= 1
