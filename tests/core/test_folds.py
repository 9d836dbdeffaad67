import numpy as np
import pytest

import gasjax as gj


def test_no_group_is_in_both_the_training_and_the_test_set():
    groups = np.random.default_rng(0).integers(0, 11, 200)
    train_masks, test_masks = map(np.asarray, gj.Folds.by_groups(groups).splits())
    assert (test_masks.sum(axis=0) == 1).all()
    for is_train, is_test in zip(train_masks, test_masks, strict=True):
        assert is_test.any()
        assert not set(groups[is_train]) & set(groups[is_test])


def test_time_folds_train_only_on_earlier_rows():
    time = np.random.default_rng(0).integers(0, 40, 200)
    train_masks, test_masks = map(np.asarray, gj.Folds.by_time(time).splits())
    assert len(train_masks) == 5
    for is_train, is_test in zip(train_masks, test_masks, strict=True):
        assert time[is_train].max() < time[is_test].min()


def test_replicates_share_a_fold_and_no_fold_extrapolates():
    c = np.repeat(np.arange(8.0), 6)[:, None]
    for is_train, is_test in zip(*map(np.asarray, gj.Folds.by_mixture(c).splits()), strict=True):
        assert (c[is_train].min(), c[is_train].max()) == (0, 7)
        assert set(c[is_train, 0]) & set(c[is_test, 0]) <= {0, 7}


def test_too_few_groups_or_times_are_rejected():
    with pytest.raises(gj.InputError, match="at least 2 groups"):
        gj.Folds.by_groups(np.zeros(9))
    with pytest.raises(gj.InputError, match="different times"):
        gj.Folds.by_time(np.arange(10) // 5)
