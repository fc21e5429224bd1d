import numpy as np

from unflap import Example, coverage
from unflap.judging.validation import cross_validate, deal
from unflap.training import train


def test_sequences_stay_whole():
    folds = deal(coverage.sequences(range(7)))
    assert folds.blocks is None
    assert (folds.of_frame == np.repeat([0, 1, 2, 3, 4, 0, 1], 12)).all()


def test_a_single_sequence_is_cut_into_contiguous_blocks():
    folds = deal([Example("long", np.zeros(1000), np.arange(1000) // 30 % 2)])
    assert (folds.of_frame == np.repeat(np.arange(5), 200)).all()


def test_data_sorted_by_label_leaves_every_label_to_learn_from():
    truth = np.repeat(np.arange(20), 40)
    folds = deal([Example("sorted", np.zeros(800), truth)])
    assert all(len(set(truth[folds.of_frame != fold])) == 20 for fold in range(5))


def test_held_out_results_do_not_reward_memorising():
    rng = np.random.default_rng(0)
    noise = Example("noise", rng.random((200, 30, 30)), rng.integers(0, 2, 200))
    model = train("bayes", [noise])
    assert (model.alone(model.costs(noise.frames)) == noise.labels).mean() > 0.99
    held_out = cross_validate(lambda some: train("bayes", some), [noise])
    assert held_out.alone.measures.accuracy < 0.6
