import csv
import importlib
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cogbottle.cli import checking
from cogbottle.cli.checking import check_data
from cogbottle.data.captions import layouts
from cogbottle.data.captions.layouts import CaptionList, Layout, files_in, read_list
from cogbottle.data.captions.pairs import find_pairs
from cogbottle.data.files import read_text
from cogbottle.lab.errors import UsageError

ROWS = [
    ["img/a.png", "a cat, asleep; at last"],
    ["img/é.png", 'un café – "noir"\nsans sucre'],
    ["img/a.png", ""],
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("list")
    (folder / "img").mkdir()
    for name in ("a.png", "é.png"):
        Image.new("RGB", (4, 4)).save(folder / "img" / name)
    return folder


def table(rows, separator=",", ending="\r\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows(rows)
    return text.getvalue()


def rows_of(folder, text, encoding="utf-8"):
    (folder / "list.csv").write_bytes(text.encode(encoding))
    (listed,) = read_list(folder / "list.csv", folder)
    assert listed.image(0).size == (4, 4)
    return [listed.row(i) for i in range(len(listed))]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("opening", ["", "sep={}\r\n", "My pictures{}\r\n\r\n"])
def test_a_spreadsheet_reads_like_a_clean_file(folder, separator, encoding, opening):
    rows = [["File Path", " TITLE", ""], ROWS[0], ["", ""], [], *ROWS[1:], ["", "", ""]]
    assert rows_of(folder, opening.format(separator) + table(rows, separator), encoding) == ROWS


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_any_caption_survives(folder, captions):
    rows = [["img/a.png", caption.strip()] for caption in captions]
    assert rows_of(folder, table([["image", "caption"], *rows])) == rows


@pytest.mark.parametrize(
    "text, captions",
    [
        ("id,text,url,image_path\n1,hello,http://example.invalid/a,img/a.png", ["hello"]),
        ("title,caption,file_name\nIMG_1,hello,img\\a.png\r", ["hello"]),
        ("image,caption\nimg/a.png,one, two,three\nimage,caption\n", ["one, two,three"]),
        ('image, caption\nimg/a.png, "one, two"\n', ["one, two"]),
        ('filepath\ttitle\nimg/a.png\t"Hi\nimg/a.png\t"Go" on\n', ['"Hi', '"Go" on']),
        ("image_name| comment_number| comment\nimg/a.png| 0| hello", ["hello"]),
        ("image,caption\nimg/a.png," + "x" * 200_000, ["x" * 200_000]),
    ],
    ids=range(7),
)
def test_lists_as_scripts_write_them(folder, text, captions):
    assert rows_of(folder, text) == [["img/a.png", caption] for caption in captions]


def test_paths_may_be_absolute_or_start_elsewhere(folder, tmp_path, monkeypatch):
    assert rows_of(tmp_path, f"image,caption\n{folder / 'img/a.png'},hello")
    monkeypatch.chdir(folder)
    assert rows_of(tmp_path, "image,caption\nimg/a.png,hello")


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "no header"),
        ("img/a.png,hello\n", "no header"),
        ("image,caption\n\n", "no rows"),
        ("image,caption\ngone.png,hello\n", "there is no .*gone.png"),
        ('image,caption\nimg/a.png,one\nimg/a.png,"two\nimg/a.png,three\n', "line 3"),
        ("caption,image\none, two,img/a.png\n", "line 2.*3 cells"),
        ("a cat\thttp://example.invalid/a.jpg\n", "img2dataset"),
        ("URL,TEXT\nhttps://example.invalid/a.jpg,a cat\n", "img2dataset"),
        ("image,caption\nhttps://example.invalid/a.jpg,a cat\n", "img2dataset"),
    ],
)
def test_a_bad_list_is_explained_by_training_and_by_the_check(folder, text, cause):
    (folder / "list.csv").write_text(text)
    with pytest.raises(UsageError, match=cause) as caught:
        find_pairs(folder)
    assert check_data(folder)["problems"] == [str(caught.value)]


def test_excels_unicode_text_is_found_and_validation_is_left_out(tmp_path):
    (tmp_path / "README.txt").write_text("Each image has a caption.")
    for name, rows in {"Train.txt": 3, "my_val.tsv": 2}.items():
        Image.new("RGB", (4, 4)).save(tmp_path / f"{rows}.png")
        text = "image\tcaption\n" + f"{rows}.png\t猫\n" * rows
        (tmp_path / name).write_bytes(text.encode("utf-16"))
    (part,) = find_pairs(tmp_path).parts
    assert (len(part), part.captions(0)) == (3, ["猫"])
    assert len(find_pairs(tmp_path, ["my_val.tsv"])) == 2
    found = check_data(tmp_path)
    assert (found["kind"], found["examples"], found["problems"]) == ("caption-list", 5, [])


@pytest.mark.parametrize("separator", ["\t", "|", "| "])
def test_quotation_marks_that_happen_to_pair_up_swallow_nothing(folder, separator):
    captions = ['"Wet paint, says the sign', "plain", 'a tile of 12"', '"Stop"']
    rows = [["img/a.png", caption] for caption in captions]
    assert rows_of(folder, "\n".join(map(separator.join, [["image", "caption"], *rows]))) == rows


def test_with_commas_such_marks_are_an_error(folder):
    with pytest.raises(UsageError, match="line 2.*takes in the next row"):
        rows_of(folder, 'image,caption\nimg/a.png,"Wet paint\nimg/a.png,a tile of 12"\n')


@pytest.mark.parametrize("opening", [b"", b"\xef\xbb\xbf"])
def test_a_stray_byte_does_not_keep_a_list_from_opening(folder, opening):
    (folder / "list.csv").write_bytes(opening + b"image,caption\nimg/a.png,one \x81\nimg/a.png,two")
    assert read_list(folder / "list.csv", folder)[0].row(1) == ["img/a.png", "two"]


def test_a_token_file_survives_a_spreadsheet(folder):
    rows = [[f"img/a.png#{n}", caption] for n, caption in enumerate(['" Go " , on', "a , b"])]
    expected = [["img/a.png", caption] for _, caption in rows]
    assert rows_of(folder, table(rows, "\t"), "utf-16") == expected
    assert rows_of(folder, "\n".join(map("\t".join, rows))) == expected


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("a.token", "0.png#0\tone\n\n0.png two", "line 3 of .* is not IMAGE#NUMBER"),
        ("a.jsonl", '{"image": "0.png", "text": ""}\n{"text": ""}', "line 2 .* give an image"),
        ("a.jsonl", '{"image": "0.png", "text": {"en": "one"}}', "a caption that is not text"),
        ("a.json", '[{"filename": "0.png", "sentences": []}]', "no list of `images`"),
        ("a.txt", "nothing", "holds no captioned images.*00000.tar"),
        ("a.tar", "nothing", "tar files are damaged or have no captions"),
        ("a.csv", "image,caption\n0.png,one", "at least two pairs"),
    ],
)
def test_the_other_formats_name_their_faults(tmp_path, name, text, cause):
    Image.new("RGB", (4, 4)).save(tmp_path / "0.png")
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=cause):
        find_pairs(tmp_path)


def test_a_list_needs_the_images_of_only_its_training_split(folder):
    rows = ["image,caption,split", "img/a.png,one,train", "img/a.png,two,train", "gone.png,x,test"]
    (folder / "list.csv").write_text("\n".join(rows))
    pairs = find_pairs(folder)
    assert len(pairs) == 2 and "the test images of list.csv are absent" in pairs.notes


@pytest.fixture
def sidecars():
    """A new layout: each image has its caption beside it, as `0.png` has `0.note`."""

    def find(folder):
        places = (folder, *sorted(folder.glob("*/")))
        return [place / "*.note" for place in places if files_in(place, ".note")]

    def read(path, root):
        rows = [(f"{each.stem}.png", read_text(each)) for each in files_in(path.parent, ".note")]
        return [CaptionList(path, path.parent, rows)]

    layouts.LAYOUTS.insert(-1, layout := Layout("sidecar", "0.note", find, read))
    importlib.reload(checking)
    yield
    layouts.LAYOUTS.remove(layout)
    importlib.reload(checking)


def test_a_new_layout_needs_only_its_entry_in_the_table(tmp_path, sidecars):
    for name in ("train/0", "train/1", "train/test", "test/2"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (4, 4)).save(tmp_path / f"{name}.png")
        (tmp_path / f"{name}.note").write_text(f"picture {name}")
    pairs = find_pairs(tmp_path)
    assert len(pairs) == 3 and pairs.held_out()[1][0].captions() == ["picture test/2"]
    found = checking.check_data(tmp_path)
    assert (found["kind"], found["examples"], found["problems"]) == ("sidecar", 4, [])
