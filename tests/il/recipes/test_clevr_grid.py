from random import Random

import numpy as np
import pytest
import torch

import cogbottle
from cogbottle.il.datasets.clevr_grid import CHANNELS, grid_data, grid_scene, scene_features
from cogbottle.il.datasets.clevr_programs import CLOSURE_TEMPLATES, VALUES, execute
from cogbottle.il.recipes.clevr_gqa import Curriculum
from cogbottle.lab.training.recipe import Run


def read_scene(features):
    "The scene that `features` show, worked out without the generator's code."
    cells = np.argwhere(features[..., CHANNELS["empty"]] == 0)
    objects = [
        {a: v for a, values in VALUES.items() for v in values if features[(*cell, CHANNELS[v])]}
        for cell in cells
    ]
    rows, columns = cells.T
    masks = {"left": columns < columns[:, None], "right": columns > columns[:, None]}
    masks |= {"behind": rows < rows[:, None], "front": rows > rows[:, None]}
    relationships = {name: [np.flatnonzero(row) for row in mask] for name, mask in masks.items()}
    return {"objects": objects, "relationships": relationships}


def test_every_answer_follows_from_its_own_row_of_features():
    splits, features = grid_data(300, 20)
    examples = [example for split in splits.values() for example in split.examples]
    assert list(splits) == ["train", "val", *CLOSURE_TEMPLATES]
    for example, row in zip(examples, features, strict=True):
        assert execute(example.program, read_scene(row)) == example.answer
    assert len({row.tobytes() for row in features}) == len(features)


def test_the_trainer_reads_each_question_with_its_own_scene(small):
    recipe, settings, _ = small("il-clevr-grid")
    trainer = recipe.trainer(settings, Run("oracle", seed=0, device=torch.device("cpu")))
    batch, vocabulary = trainer.il.load_batch(3), trainer.model.vocabulary
    trainer.close()
    for row, image, answer in zip(batch.ground_truth, batch.image_ids, batch.answers, strict=True):
        program = [vocabulary.tokens[token] for token in row if token]
        scene = read_scene(batch.images[image].numpy())
        assert execute(program, scene) == vocabulary.answers[answer]


def test_the_curriculum_lets_questions_in_by_length_and_the_known_ones_first():
    lengths = torch.randperm(100, generator=torch.Generator().manual_seed(0)) + 1
    curriculum = Curriculum(lengths, known=lengths > 98, steps=10)
    assert sorted(lengths[curriculum.allowed(0)].tolist()) == [*range(1, 9), 99, 100]
    counts = [int(curriculum.allowed(step).sum()) for step in range(12)]
    assert counts == pytest.approx([*range(10, 101, 9), 100], abs=1) and counts[-1] == 100
    assert Curriculum(lengths, lengths > 98, steps=0).allowed(0).all()
    everything_known = Curriculum(lengths, lengths > 0, steps=10)
    assert lengths[everything_known.allowed(0)].max() == 10


@pytest.mark.parametrize("by_image", ["true", "false"])
def test_early_batches_hold_only_what_the_curriculum_allows(small, by_image):
    recipe, settings, _ = small("il-clevr-grid", f"by_image={by_image}", "batch_size=64")
    trainer = recipe.trainer(settings, Run("il", seed=0, device=torch.device("cpu")))
    first, last = (trainer._read(step)[0] for step in (0, trainer.steps - 1))
    allowed = trainer.curriculum.allowed(0)
    assert allowed[first].all() and not allowed[last].all()


@pytest.mark.trains
def test_a_saved_model_answers_about_a_scene(tiny, tmp_path):
    from cogbottle.cli.commands import main

    main(["run", "il-clevr-grid", "--arms=il", f"--out={tmp_path}", *tiny["il-clevr-grid"]])
    model, scene = cogbottle.load_model(tmp_path), grid_scene(Random(0))
    answer, program, _ = model.answer("How many cubes are there?", scene)
    features = torch.from_numpy(scene_features(scene)).float()[None]
    assert model.ask(["How many cubes are there?"], features) == [(program.prefix(), answer)]
