"""Label tables and split lists, as the image classifiers read them."""

import pickle
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cogbottle.data.images.cifar import CLASSES
from cogbottle.data.images.splits import choose_splits
from cogbottle.lab.errors import UsageError
from cogbottle.lab.training.recipe import Run
from cogbottle.sam.recipes.cifar import CifarSettings

NAMES = ("ash", "elm", "oak")
TRAIN = [f"train/{name}/{n}.png" for name in NAMES for n in range(4)]
TEST = [f"test/{name}/{n}.png" for name in NAMES for n in range(2)]
TRUE = {path: path.split("/")[1] for path in TRAIN + TEST}
NOISY = {path: TRUE[path] for path in TRAIN} | {"train/ash/1.png": "oak", "train/elm/3.png": "ash"}


def touch(root, paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return str(path)


def rows(labels):
    return [f"{path},{label}" for path, label in labels.items()]


def chosen(root, held_out=None, **changes):
    run = Run("plain", data=root, held_out=held_out)
    return choose_splits(CifarSettings(**{"validation": 0.0} | changes), run, "sam-cifar10")


def labelled(root, **changes):
    """For each split, the name of each image's class."""
    splits = chosen(root, **changes)
    return {
        split: {
            pool.images[row].relative_to(root).as_posix(): splits.classes[pool.labels[row]]
            for row in pool.indices.tolist()
        }
        for split, pool in splits.subsets.items()
    }


@pytest.fixture
def data(tmp_path):
    return touch(tmp_path / "data", TRAIN + TEST)


PATHS = [
    lambda path: path,
    lambda path: path.removeprefix("train/"),
    lambda path: path.removesuffix(".png"),
    lambda path: f"./{path}",
    lambda path: f"../data/{path}",
    lambda path: f"/kaggle/input/trees/{path}",
    lambda path: f"C:/Users/me/{path}".replace("/", "\\"),
]
LABELS = [str, str.upper, NAMES.index, lambda name: f"{NAMES.index(name)}.0"]
LABELS += [lambda name: NAMES.index(name) + 1]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(TRAIN), st.sampled_from(PATHS), st.sampled_from(LABELS))
def test_the_order_and_the_spelling_of_a_table_make_no_difference(data, order, path, label):
    table = rows({path(each): label(NOISY[each]) for each in order})
    found = labelled(data, labels=write(data.parent / "labels.csv", "Image path,tree", *table))
    assert found == {"train": NOISY, "test": {path: TRUE[path] for path in TEST}}


def test_test_labels_stay_and_a_validation_split_cut_from_training_takes_the_tables(tmp_path):
    paths = [f"{name}/{n}.png" for name in NAMES for n in range(10)]
    shifted = {path: NAMES[NAMES.index(path[:3]) - 1] for path in paths}
    labels = write(touch(tmp_path, paths) / "labels.csv", "path,label", *rows(shifted))
    plain, found = (labelled(tmp_path, labels=each, validation=0.2) for each in (None, labels))
    assert found["test"] == plain["test"] == {path: path[:3] for path in found["test"]}
    for split in ("train", "validation"):
        assert found[split] == {path: shifted[path] for path in plain[split]}


def test_rows_for_real_test_images_change_nothing(data):
    labels = write(data / "t.csv", "path,label", *rows(NOISY), *rows(dict.fromkeys(TEST, "fir")))
    assert labelled(data, labels=labels) == {"train": NOISY, "test": labelled(data)["test"]}


def test_the_table_is_found_beside_the_data_and_the_column_by_name(data):
    table = [f"{n},{path},{TRUE[path]},{NOISY[path]}" for n, path in enumerate(TRAIN)]
    write(data / "t.csv", ",path,clean,worst", *table, "12,train/ash/99.png,ash,ash")
    assert labelled(data, labels="t.csv", label_column="worst")["train"] == NOISY
    assert chosen(data, labels="t.csv", label_column="worst").notes == [
        "1 rows of t.csv name no image that is here, such as line 14 (99.png)",
        "the training labels are column worst of t.csv, read as names; "
        "16.7% of them differ from the folders'",
    ]
    with pytest.raises(UsageError, match="label_column= one of clean, worst"):
        chosen(data, labels="t.csv")
    with pytest.raises(UsageError, match="did you mean 'worst'"):
        chosen(data, labels="t.csv", label_column="wurst")
    with pytest.raises(UsageError, match="labels=u.csv is not a file"):
        chosen(data, labels="u.csv")


INDICES = {path: NAMES.index(label) for path, label in NOISY.items()}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (rows(NOISY | {TRAIN[2]: "fir"}), "line 4 .* 'fir' is unknown"),
        (rows(NOISY | {TRAIN[2]: 1}), "line 4 .* '1' is unknown"),
        (rows(INDICES | {TRAIN[2]: 3}), "line 4 .* '3' is unknown"),
        (rows(INDICES | {TRAIN[2]: -1}), "line 4 .* '-1' is unknown"),
        (rows(INDICES | {TRAIN[2]: 1.5}), "line 4 .* '1.5' is unknown"),
        (rows(dict.fromkeys(TRAIN, 3)), "'3' is unknown"),
        (rows(NOISY | {TRAIN[2]: ""}), "no label .* 1 of 12 .* train/ash/2.png"),
        (rows(NOISY)[1:], "no label .* 1 of 12 .* train/ash/0.png"),
        ([*rows(NOISY), "ash/0.png,elm"], "lines 2 and 14 .* two labels"),
        (["0.png,ash"], "could be train/ash/0.png or train/elm/0.png"),
        (rows({p: 1 if "ash" in p else 2 for p in TRAIN}), "agree .* as indices from 1"),
    ],
)
def test_a_doubtful_label_is_refused(data, table, cause):
    with pytest.raises(UsageError, match=cause):
        chosen(data, labels=write(data / "t.csv", "path,label", *table))


def test_classes_named_by_digits(tmp_path):
    names = [str(n) for n in range(11)]  # so that 10 comes third
    true = {f"{split}/{name}/a.png": name for split in ("train", "test") for name in names}
    labels = write(touch(tmp_path, true) / "t.csv", "path,label", *rows(true))
    assert labelled(tmp_path, labels=labels) == labelled(tmp_path)
    write(Path(labels), "path,label", *rows({p: sorted(names).index(n) for p, n in true.items()}))
    with pytest.raises(UsageError, match="read as names, but agree .* as indices from 0"):
        chosen(tmp_path, labels=labels)


@pytest.mark.parametrize("folder", ["", "images/", "train/", "train_images/"])
def test_a_flat_folder_and_a_table_give_what_class_folders_do(tmp_path, folder):
    classes = {f"{n:02}": NAMES[n % 3] for n in range(20)}
    filed = touch(tmp_path / "filed", [f"{label}/{name}.jpg" for name, label in classes.items()])
    flat = touch(tmp_path / "flat", [f"{folder}{name}.jpg" for name in classes])
    touch(flat, ["test/00.jpg", "test/99.jpg"] if "train" in folder else ["99.jpg"])
    write(flat / "train.csv", "id,species", *rows(classes))

    def by_name(splits):
        return {s: [(Path(p).name, c) for p, c in found.items()] for s, found in splits.items()}

    assert by_name(labelled(flat, labels="train.csv")) == by_name(labelled(filed))


@pytest.mark.parametrize("labels", [("0", "1"), ("ill", "well")])
def test_folders_that_the_labels_do_not_fit_are_not_classes(tmp_path, labels):
    true = {f"patient{n // 2}/{n}.png": labels[n % 2] for n in range(12)}
    write(touch(tmp_path, true) / "t.csv", "path,label", *rows(true))
    found = labelled(tmp_path, labels="t.csv")
    assert found["train"] | found["test"] == true


@pytest.mark.parametrize("labels", [("0", "1"), ("ill", "well")])
@pytest.mark.parametrize("training", ["", "images/", "train/"])
@pytest.mark.parametrize("in_classes", [False, True])
def test_a_test_folder_beside_flat_images_is_the_test_split(tmp_path, training, labels, in_classes):
    train = {f"{training}{n}.png": labels[n % 2] for n in range(4)}
    test = {f"test/{f'{label}/' * in_classes}{label}9.png": label for label in labels}
    val = {path.replace("test", "val"): label for path, label in test.items()}
    write(touch(tmp_path, every := train | test | val) / "t.csv", "path,label", *rows(every))
    assert labelled(tmp_path, labels="t.csv") == {"train": train, "validation": val, "test": test}


def test_a_flat_folder_whose_rows_miss_their_images_is_refused(tmp_path):
    touch(tmp_path, ["007.jpg", "100.jpg", "101.jpg", "102.jpg"])
    labels = write(tmp_path / "t.csv", "id,label", "7,a", "100,a", "101,b", "102,b")
    with pytest.raises(UsageError, match=r"007.jpg; line 2 \(7\) names no image"):
        chosen(tmp_path, labels=labels)


PARTS = {"train": range(4), "validation": [4], "test": [5, 6]}
PARTS = {split: [f"{c}/{n}.jpg" for c in NAMES for n in some] for split, some in PARTS.items()}


def food_101(root):
    for split, paths in PARTS.items():
        write(root / f"meta/{split}.txt", *(path.removesuffix(".jpg") for path in paths))
    return root / "images", {}


def lists_with_labels(root):
    for name, paths in zip(("train", "val", "test"), PARTS.values(), strict=True):
        write(root / f"{name}.txt", *(f"{path} {NAMES.index(path[:3])}" for path in paths))
    return root, {}


def only_held_out_lists(root):
    write(root / "valid.csv", "file,note", *(f"{path},x" for path in PARTS["validation"]))
    write(root / "TestImages.txt", *PARTS["test"])
    return root, {}


def overlapping_lists(root):
    write(root / "trainval.txt", *PARTS["train"], *PARTS["validation"], PARTS["test"][0])
    return only_held_out_lists(root)


def split_column(root):
    table = [f"{path},{path[:3]},{split}" for split, paths in PARTS.items() for path in paths]
    write(root / "about.csv", "path,label,Split", *table)
    return root, {}


def split_column_of_the_labels(root):
    split_column(root)
    return root, {"labels": shutil.move(root / "about.csv", str(root.parent / "t.csv"))}


@pytest.mark.parametrize(
    "lay_out",
    [
        *(food_101, lists_with_labels, only_held_out_lists, overlapping_lists),
        *(split_column, split_column_of_the_labels),
    ],
)
def test_lists_and_a_split_column_are_splits(tmp_path, lay_out):
    place, changes = lay_out(root := tmp_path / "data")
    touch(place, [path for paths in PARTS.values() for path in paths])
    for folder in {root, place}:
        found = labelled(folder, validation=0.1, **changes)
        named = {s: {p.removeprefix("images/"): c for p, c in f.items()} for s, f in found.items()}
        assert named == {split: {p: p[:3] for p in paths} for split, paths in PARTS.items()}


def test_nothing_puts_a_test_image_into_training(data):
    labels = write(data / "t.csv", "path,label,split", *(f"{p},{c},train" for p, c in TRUE.items()))
    write(data / "train.txt", *TRUE)
    assert labelled(data, labels=labels) == labelled(data, split_lists=False)
    write(data / "t.csv", "path,label,split", f"{TRAIN[0]},ash,fold 2")
    with pytest.raises(UsageError, match="line 2 .* the split is 'fold 2'"):
        chosen(data, labels=labels)


def test_a_table_names_cifars_batches_by_class_and_number(cifar):
    seen, table, expected = dict.fromkeys(range(10), 0), [], []
    for batch in sorted(cifar.glob("*/data_batch_*")):
        for label in pickle.loads(batch.read_bytes())[b"labels"]:  # our own file
            expected.append(label if seen[label] else 9 - label)
            table.append(f"train/{CLASSES[label]}/{seen[label]:04}.jpg,{expected[-1]}")
            seen[label] += 1
    splits = chosen(cifar, labels=write(cifar / "t.csv", "path,label", *sorted(table)))
    assert splits.subsets["train"].labels.tolist() == expected and splits.classes == list(CLASSES)
    assert splits.subsets["test"].labels.equal(chosen(cifar).subsets["test"].labels)
    next(cifar.glob("*/data_batch_2")).unlink()
    with pytest.raises(UsageError, match="data_batch_2 is missing, so"):
        chosen(cifar, labels="t.csv")


def test_a_cap_on_the_scored_images_is_noted_with_both_counts(data):
    assert chosen(data, scored=4).notes == ["scoring 4 of 6 test images; scored=0 scores them all"]
    assert not chosen(data, scored=6).notes


def test_a_real_split_that_appears_later_is_scored_and_training_stays_the_same(tmp_path):
    before = labelled(touch(tmp_path, TRAIN), validation=0.2)
    held_out = chosen(tmp_path, validation=0.2).held_out
    after = labelled(touch(tmp_path, TEST), validation=0.2, held_out=held_out)
    assert after == before | {"test": {path: TRUE[path] for path in TEST}}


def test_the_human_labels_of_cifar_10n(real_data, tmp_path):
    table = real_data("cifar_n") / "cifar10n_labels.csv"
    lines = [line.split(",") for line in table.read_text().splitlines()[1::500]]
    touch(tmp_path, [*(line[0] for line in lines), "test/cat/0000.jpg"])
    found = labelled(tmp_path, labels=str(table), label_column="worst")
    assert found["train"] == {line[0]: CLASSES[int(line[4])] for line in lines}
