import numpy as np
import pytest
import torch

from cogbottle.il.shapes import answer, question_text, random_scenes, render

QUESTIONS = {
    ("circle", "red"): "(is circle red)",
    ("red", "left_of", "green"): "(is red (left_of green))",
    ("square", "above", "right_of", "triangle"): "(is square (above (right_of triangle)))",
}


@pytest.fixture
def folder(tmp_path):
    """Three splits in the published layout, each with twelve examples and their images."""
    rng, questions = torch.Generator().manual_seed(0), list(QUESTIONS) * 4
    for split in ("train", "val_iid", "val_ood"):
        scenes = random_scenes(len(questions), rng)
        answers = [bool(answer(q, s[None])) for q, s in zip(questions, scenes, strict=True)]
        files = {
            "query_str.txt": map(question_text, questions),
            "query": map(QUESTIONS.get, questions),
            "output": (str(truth).lower() for truth in answers),
        }
        for ending, lines in files.items():
            (tmp_path / f"{split}.{ending}").write_bytes("\n".join(lines).encode())
        np.save(tmp_path / f"{split}.input.npy", render(scenes, rng).flip(-1).numpy())
    return tmp_path
