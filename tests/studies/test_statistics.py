import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from maskwright.storage import to_json
from maskwright.studies.analysis.comparisons import judge
from maskwright.studies.analysis.scores import Score
from maskwright.studies.analysis.statistics import Paired, holm, p_equivalence, sign_flip, t_test

WORKED = [0.4, 0.1, 0.3, -0.2, 0.6]
counts = st.lists(st.integers(-20, 20), min_size=2, max_size=9)


def judged(margin=None, better="higher", **arms):
    """The first arm is the baseline."""
    scores = [
        Score(arm, str(seed), score, better=better)
        for arm, own in arms.items()
        for seed, score in enumerate(own)
    ]
    return judge(scores, list(arms)[:1], {"*": margin} if margin else {})


def against_zero(differences, **given):
    return judged(base=[0.0] * len(differences), arm=differences, **given).comparisons[0]


def test_the_worked_example():
    one = against_zero(WORKED, margin=0.5)
    figures = one.difference, one.deviation, one.p_value, one.ci_low, one.ci_high
    assert figures == pytest.approx((0.24, 0.305, 0.153, -0.139, 0.619), abs=5e-4)
    assert (one.p_sign_flip, round(one.p_equivalence, 4)) == (0.1875, 0.0646)
    assert (one.verdict, one.wins, one.losses) == ("inconclusive", 4, 1)


@pytest.mark.parametrize(("count", "size"), [(3, 3.26), (5, 1.68), (10, 1.00), (20, 0.66)])
def test_the_smallest_detectable_effect(count, size):
    assert Paired(count, 0.0, 2.0).detectable == pytest.approx(2 * size, abs=0.01)


@given(counts)
def test_the_tests_equal_scipys(right):
    assume(len(set(right)) > 1)
    one, theirs = against_zero([n / 408 for n in right], margin=0.02), stats.ttest_1samp(right, 0)
    assert one.p_value == pytest.approx(theirs.pvalue)
    assert [408 * one.ci_low, 408 * one.ci_high] == pytest.approx(theirs.confidence_interval())
    sides = (-1, "greater"), (1, "less")
    edges = [stats.ttest_1samp(right, s * 0.02 * 408, alternative=side).pvalue for s, side in sides]
    assert one.p_equivalence == pytest.approx(max(edges))
    flips = stats.permutation_test(
        (np.array(right, float),),
        lambda x, axis: abs(x.sum(axis)),
        permutation_type="samples",
        alternative="greater",
    )
    assert one.p_sign_flip == pytest.approx(flips.pvalue)


def test_many_signs_are_sampled():
    expected = stats.binomtest(21, 30).pvalue
    assert sign_flip(np.array([1.0] * 21 + [-1.0] * 9)) == pytest.approx(expected, abs=0.003)
    assert sign_flip(np.ones(60)) == 1 / 100_001


def test_rounding_in_the_scores_breaks_no_tie():
    gains = np.array([-2, 3, 2, 2, -1])
    for base in np.random.default_rng(0).integers(330, 360, (50, 5)):
        assert sign_flip((base + gains) / 408 - base / 408) == 18 / 32


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6, 0.9]) == pytest.approx([0.12, 0.05, 0.12, 1, 1])


def test_intervals_cover_the_truth_95_times_in_100():
    rng = np.random.default_rng(0)
    ends = np.array([t_test(rng.normal(0.3, 1, 5))[1:] for _ in range(4000)])
    assert np.mean((ends[:, 0] < 0.3) & (ends[:, 1] > 0.3)) == pytest.approx(0.95, abs=0.01)


def test_among_identical_arms_any_is_called_different_at_most_5_times_in_100(monkeypatch):
    monkeypatch.setattr(Paired, "seeds_to_differ", lambda *given: None)  # which takes the time
    rng, wrong = np.random.default_rng(0), []
    for _ in range(1500):
        luck = rng.normal(0.8, 0.02, 5)
        found = judged(**{arm: list(luck + rng.normal(0, 0.01, 5)) for arm in "abcd"})
        wrong.append(any(one.verdict != "inconclusive" for one in found.comparisons))
    assert 0.02 < np.mean(wrong) < 0.06


@pytest.mark.parametrize(("mean", "margin"), [(0.6, None), (0.1, 0.8)])
def test_the_seeds_that_are_asked_for_settle_it_four_times_in_five(mean, margin):
    needed = against_zero(list(mean + np.array([-1, -1, 0, 1, 1])), margin=margin).seeds_needed
    trials = np.random.default_rng(0).normal(mean, 1, (2000, needed))
    settled = [(p_equivalence(one, margin) if margin else t_test(one)[0]) < 0.05 for one in trials]
    assert 0.77 < np.mean(settled) < 0.87


def test_each_verdict():
    gain, noise = [1.0, 1.1, 0.9, 1.05, 0.95], [0.01, -0.01, 0.02, -0.02, 0.005]
    assert against_zero(gain).verdict == "better"
    assert against_zero(gain, better="lower").verdict == "worse"
    assert against_zero([-x for x in gain], better="lower").verdict == "better"
    assert "less than the margin" in against_zero(gain, margin=2).note
    assert against_zero(noise, margin=0.1).verdict == "equivalent"
    assert against_zero(noise).verdict == "inconclusive"


def test_a_win_among_many_comparisons_must_survive_the_correction():
    lucky, others = [0.5, 0.1, 0.3, 0.1, 0.6], dict.fromkeys("abc", WORKED)
    assert against_zero(lucky).verdict == "better"
    one = judged(base=[0.0] * 5, lucky=lucky, **others).comparisons[0]
    assert one.verdict == "inconclusive" and "one of 4 comparisons" in one.note


@pytest.mark.parametrize(
    ("base", "arm", "p_value", "cause"),
    [
        ([0.5], [0.9], None, "only one seed"),
        ([0.5, None], [None, 0.9], None, "no seed"),
        ([0.5, 0.7, 0.3], [0.5, 0.7, 0.1 + 0.2], 1, "equal on every seed"),
        ([0.1, 0.2, 0.7], [0.2, 0.3, 0.8], None, "no spread"),
    ],
)
def test_too_little_to_test_is_said_and_is_no_verdict(base, arm, p_value, cause):
    (one,) = judged(0.5, base=base, arm=arm).comparisons
    assert (one.verdict, one.p_value, one.ci_low) == ("inconclusive", p_value, None)
    assert cause in one.note


@given(
    st.lists(st.none() | st.floats(-1e6, 1e6), min_size=2, max_size=12),
    st.sampled_from([None, 1e-9, 5]),
)
def test_no_figure_is_ever_nan(scores, margin):
    text = to_json(judged(margin, base=scores[::2], arm=scores[1::2]))
    assert "NaN" not in text and "Infinity" not in text


def test_how_often_one_seed_picks_each_arm():
    found = judged(a=[3, 1, 2, 1], b=[1, 2, 2, 9], c=[2, 3, 1, None])
    assert [one.picked for one in found.arms] == pytest.approx([1.5 / 3, 0.5 / 3, 1 / 3])
    assert found.comparisons[1].unpaired == ["3"]
