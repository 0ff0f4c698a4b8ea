import pytest
import torch
from sklearn.datasets import load_digits

from cogbottle.motivation.relearning import (
    NOISY,
    TRAIN,
    Classifiers,
    evaluate_after_reset,
    forget_and_relearn,
)


def test_the_first_labels_are_wrong_and_the_test_pictures_unseen():
    truth = {tuple(p / 16): d for p, d in zip(*load_digits(return_X_y=True), strict=True)}
    models = Classifiers(1, seed=0)
    pictures = [tuple(picture) for picture in models.pictures[0].tolist()]
    wrong = torch.tensor([truth[picture] for picture in pictures]) != models.labels[0]
    assert wrong.equal(torch.arange(TRAIN) < NOISY)
    tuning = Classifiers(1, seed=0, validation=True).test_pictures[0].tolist()
    assert {*pictures, *map(tuple, tuning)}.isdisjoint(map(tuple, models.test_pictures.tolist()))


@pytest.mark.trains
def test_right_labels_come_back_first_and_the_original_is_untouched():
    models = Classifiers(2, seed=2)
    models.train(150)
    before = models.evaluate()
    right, wrong, _ = evaluate_after_reset(models, share=0.3, steps=10)
    assert (before[1] > 0.9).all() and (right > wrong + 0.2).all()
    assert models.evaluate().equal(before)


@pytest.mark.trains
def test_forgetting_falls_only_between_rounds():
    models, calls = Classifiers(1, seed=0), []
    scores = forget_and_relearn(models, calls.append, rounds=2)
    assert calls == [models.networks] and scores[-1].equal(models.evaluate()[2])
