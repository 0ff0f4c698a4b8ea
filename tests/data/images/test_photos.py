import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from cogbottle.data.images.loading import open_image, to_rgb
from cogbottle.lab.errors import UsageError

NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype=np.uint8))


def saved(image, kind, **options):
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    "mode, kind",
    [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "GIF"), ("P", "PNG"), ("LA", "PNG"), ("RGBA", "WEBP")],
)
def test_every_mode_gives_its_colour(mode, kind):
    photo = open_image(saved(Image.new("RGB", (8, 8), (102,) * 3).convert(mode), kind))
    assert photo.mode == "RGB" and photo.getpixel((4, 4)) == pytest.approx((102,) * 3, abs=2)


def test_sixteen_bits_are_scaled():
    grey = Image.fromarray(np.full((4, 4), 0x8000, np.uint16))
    assert open_image(saved(grey, "PNG")).getpixel((0, 0)) == (128,) * 3


@pytest.mark.parametrize(
    "image, options, shade",
    [
        (Image.new("RGBA", (2, 2), (0, 0, 0, 0)), {}, 255),
        (Image.new("RGBA", (2, 2), (0, 0, 0, 51)), {}, 204),
        (Image.new("LA", (2, 2), (0, 0)), {}, 255),
        (Image.new("P", (2, 2), (0, 0, 0)), {"transparency": 0}, 255),
        (Image.new("RGB", (2, 2)), {"transparency": (0, 0, 0)}, 255),
    ],
)
def test_transparency_shows_a_white_page(image, options, shade):
    assert open_image(saved(image, "PNG", **options)).getpixel((0, 0)) == (shade,) * 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(10))
def test_photographs_stand_upright(kind, orientation):
    content = saved(NOISE, kind, exif=oriented(orientation))
    expected = ImageOps.exif_transpose(Image.open(BytesIO(content)))
    assert open_image(content).tobytes() == expected.tobytes()
    assert open_image(content).size == ((16, 24) if 5 <= orientation <= 8 else (24, 16))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0rubbish!", b"Exif\0\0MM\0*\xff\xff", b"Exif\0\0II*\0"])
def test_damaged_exif_does_not_lose_the_pixels(kind, exif):
    photo, clean = (open_image(saved(NOISE, kind, exif=tags)) for tags in (exif, b""))
    assert photo.tobytes() == clean.tobytes()


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF"]), st.floats(0, 0.9))
def test_a_truncated_image_is_refused(kind, share):
    content = saved(NOISE, kind)
    with pytest.raises(UsageError, match="damaged"):
        open_image(content[: int(share * len(content))])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match="gone.jpg"):
        open_image(tmp_path / "gone.jpg")


GREY = np.asarray(NOISE.convert("L"))


def pixels(image):
    return np.asarray(image, int)


@pytest.mark.parametrize(
    "values, kind",
    [
        *((GREY * np.uint16(257), kind) for kind in ("PNG", "TIFF", "PPM", "JPEG2000")),
        ((GREY * np.uint16(257)).astype(">u2"), "TIFF"),
        *((GREY * np.int32(step), "TIFF") for step in (1, 257, 2**23)),
        *((np.float32(GREY / 255 * white), "TIFF") for white in (1, 255, 65535)),
    ],
)
def test_every_depth_gives_the_same_grey(values, kind):
    image = Image.fromarray(values)
    for shown in open_image(saved(image, kind)), to_rgb(image):
        assert np.array_equal(shown, np.dstack([GREY] * 3))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_a_dark_image_of_sixteen_bits_stays_dark(kind):
    assert pixels(open_image(saved(Image.fromarray(np.uint16(GREY)), kind))).max() == 0


def test_odd_floats_do_not_change_the_others():
    values = np.float32([[np.nan, np.inf, -np.inf, -0.1, 1.1, 0.2]])
    assert pixels(to_rgb(Image.fromarray(values)))[0, :, 0].tolist() == [0, 255, 0, 0, 255, 51]


def deep_png(colour_type, samples, key):
    """Two pixels of 16 bits, of which Pillow cannot write every kind."""
    chunks = [
        b"IHDR" + struct.pack(">2I5B", 2, 1, 16, colour_type, 0, 0, 0),
        *([b"tRNS" + np.array(key, ">u2").tobytes()] if key else []),
        b"IDAT" + zlib.compress(b"\0" + np.array(samples, ">u2").tobytes()),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(
    "colour_type, samples, key",
    [
        (0, [0x1234, 0x7575], [0x1234]),
        (2, [0x1234] * 3 + [0x7575] * 3, [0x1234] * 3),
        (4, [0, 0, 0x7575, 0xFFFF], None),
        (6, [0] * 4 + [0x7575] * 3 + [0xFFFF], None),
    ],
)
def test_sixteen_bits_may_be_transparent(colour_type, samples, key):
    shown = open_image(deep_png(colour_type, samples, key))
    assert pixels(shown).tolist() == [[[255] * 3, [117] * 3]]


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "CMYK", "I;16", "F"])
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_tiff_on_disk_is_turned_once(tmp_path, mode, compression):

    image = Image.fromarray(GREY * np.uint16(257)) if mode == "I;16" else NOISE.convert(mode)
    sideways = image.transpose(Image.Transpose.ROTATE_90)
    sideways.save(tmp_path / "a.tif", exif=oriented(6), compression=compression)
    assert np.array_equal(open_image(tmp_path / "a.tif"), to_rgb(image))


@given(st.sampled_from(Image.MODES), st.integers(1, 8))
def test_showing_changes_no_argument_and_twice_is_once(mode, orientation):
    image = Image.new(mode, (3, 2))
    image.info["exif"] = oriented(orientation).tobytes()
    before = image.tobytes(), dict(image.info)
    shown = to_rgb(image)
    assert (shown.mode, shown.size) == ("RGB", (2, 3) if orientation > 4 else (3, 2))
    assert to_rgb(shown) is shown and (image.tobytes(), image.info) == before


@pytest.mark.parametrize("mode", ["LAB", "YCbCr", "HSV", "CMYK"])
def test_other_colour_spaces_give_their_colour(mode):
    shown = to_rgb(Image.new("RGB", (1, 1), (200, 90, 40)).convert(mode))
    assert shown.getpixel((0, 0)) == pytest.approx((200, 90, 40), abs=3)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF", "MPO", "TIFF"])
def test_the_first_frame_is_shown(kind):
    red, blue = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    shown = open_image(saved(red, kind, save_all=True, append_images=[blue]))
    assert shown.getpixel((8, 8)) == pytest.approx((255, 0, 0), abs=4)


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SWAPPED = SRGB.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_colour_profile_is_obeyed_once(mode):
    image = NOISE.convert(mode)
    shown = open_image(saved(image, "PNG", icc_profile=SWAPPED))  # its red primary is blue
    assert np.abs(pixels(shown) - pixels(image.convert("RGB"))[..., ::-1]).max() <= 1
    assert to_rgb(shown) is shown


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("profile", [None, SRGB, b"rubbish"], ids=["none", "srgb", "damaged"])
def test_an_ordinary_jpeg_gives_pillows_bytes(mode, profile):
    content = saved(NOISE.convert(mode), "JPEG", icc_profile=profile)
    assert open_image(content).tobytes() == Image.open(BytesIO(content)).convert("RGB").tobytes()


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_phones_heic_is_turned_once_and_its_profile_obeyed(tmp_path, orientation):
    from pillow_heif import from_bytes

    stored = Image.new("RGB", (64, 32), "red")
    stored.paste("lime", (0, 0, 32, 16))
    tags = {"exif": oriented(orientation).tobytes(), "icc_profile": SWAPPED}
    from_bytes("RGB", stored.size, stored.tobytes()).save(tmp_path / "a.HEIC", chroma=444, **tags)
    expected = open_image(saved(stored, "PNG", **tags))
    assert np.abs(pixels(open_image(tmp_path / "a.HEIC")) - pixels(expected)).mean() < 5
