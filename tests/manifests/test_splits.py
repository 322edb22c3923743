"""What a split's name says of its use."""

import pytest

from hfspeech.splits import Role, learned_from, roles_of, to_score_on

TRAINING, HELD_OUT, NEITHER = Role.TRAINING, Role.HELD_OUT, Role.NEITHER


@pytest.mark.parametrize(
    "name", ["test", "dev", "val", "validation", "Test", "dev_clean", "test.other", "eval92", "wsj_test", "holdout"]
)
def test_names_of_held_out_splits(name):
    assert roles_of(["train", name]) == {"train": TRAINING, name: HELD_OUT}
    assert roles_of([name]) == {name: HELD_OUT}


@pytest.mark.parametrize("name", ["validated", "invalidated", "other", "9_hours", "devanagari", "valley", "contest"])
def test_other_names_are_for_training_only_when_alone(name):
    assert roles_of(["train", name, "test"]) == {"train": TRAINING, name: NEITHER, "test": HELD_OUT}
    assert roles_of([name]) == {name: TRAINING}


def test_the_first_split_stands_in_for_train_unless_it_overlaps_others():
    assert roles_of(["devanagari", "test"]) == {"devanagari": TRAINING, "test": HELD_OUT}
    roles = roles_of(["validated", "test"])
    assert roles == {"validated": NEITHER, "test": HELD_OUT}
    assert learned_from(roles) == ["validated"]


def test_a_carved_split_is_held_out_whatever_its_name():
    assert roles_of(["validated", "unseen"], carved=["unseen"]) == {"validated": TRAINING, "unseen": HELD_OUT}


def test_a_model_is_never_scored_on_a_split_that_overlaps_its_training_rows():
    assert to_score_on(["train", "validated", "unseen", "dev", "test"]) == ["test", "dev", "unseen"]
