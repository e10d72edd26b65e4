import struct

import numpy as np
import pytest
from PIL import Image

from tests.samples.support import load, mentions, refusal, takes

ANY = takes(x=[1, 3, "h", "w"])


def tensor(folder, image, interface=ANY, **steps):
    image.save(folder / "a.PNG")
    return load(folder, {"files": "*.png", **steps}, interface)[1][0]["x"]


def colour(width=6, height=4):
    return Image.new("RGB", (width, height), (10, 20, 30))


@pytest.mark.parametrize(
    ("image", "pixel"),
    [
        (colour(), [10, 20, 30]),
        (Image.new("RGBA", (6, 4), (10, 20, 30, 0)), [10, 20, 30]),
        (colour().quantize(), [10, 20, 30]),
        (Image.new("L", (6, 4), 7), [7, 7, 7]),
        (Image.new("1", (6, 4), 1), [255, 255, 255]),
        (Image.fromarray(np.full((4, 6), 30000, np.uint16)), [30000 / 257] * 3),
    ],
)
def test_every_mode_gives_three_channels(tmp_path, image, pixel):
    result = tensor(tmp_path, image, resize="2x3")
    assert result.shape == (1, 3, 2, 3)
    assert result[0, :, 0, 0] == pytest.approx(pixel)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    colour().save(tmp_path / "a.JPG", exif=exif)
    assert load(tmp_path, ".", ANY)[1][0]["x"].shape == (1, 3, 6, 4)


@pytest.mark.parametrize("name", ["a.jfif", "a.JPE"])
def test_other_names_of_jpeg(tmp_path, name):
    colour().save(tmp_path / name, "JPEG", quality=100)
    assert load(tmp_path, ".", ANY)[1][0]["x"][0, :, 0, 0] == pytest.approx([10, 20, 30], abs=1)


@pytest.mark.parametrize(
    ("name", "value", "pixel"),
    [
        ("a.tif", np.int32(100_000), 100_000),
        ("a.tif", np.int32(-7), -7),
        ("a.tif", np.float32(0.25), 0.25),
        ("a.tif", np.uint16(514), 2),
        ("a.pgm", np.int32(514), 2),  # Stored with 16 bits, and opened with 32.
    ],
)
def test_only_16_bits_are_rescaled(tmp_path, name, value, pixel):
    Image.fromarray(np.full((4, 6), value)).save(tmp_path / name)
    assert load(tmp_path, {"files": ".", "resize": "2x3"}, ANY)[1][0]["x"][0, 0, 0, 0] == pixel


def test_an_unsigned_32_bit_tiff_does_not_wrap(tmp_path):
    path = tmp_path / "a.tif"
    Image.fromarray(np.full((4, 6), 3_000_000_000, np.uint32).view(np.int32)).save(path)
    signed, unsigned = (struct.pack("<HHIH", 339, 3, 1, sample_format) for sample_format in (2, 1))
    path.write_bytes(path.read_bytes().replace(signed, unsigned))
    assert load(tmp_path, ".", ANY)[1][0]["x"][0, 0, 0, 0] == 3e9


def test_normalisation_follows_the_channel_order(tmp_path):
    result = tensor(tmp_path, colour(), channels="BGR", scale="1/10", mean=[1, 0, 0], std=2)
    assert result[0, :, 0, 0] == pytest.approx([1, 1, 0.5])


def test_layout_channels_and_type_follow_the_model(tmp_path):
    assert tensor(tmp_path, colour(), takes(x=("uint8", [1, 4, 6, 3])))[0, 0, 0].tolist() == [10, 20, 30]
    assert tensor(tmp_path, colour(), takes(x=[1, 4, 6])).shape == (1, 4, 6)
    assert "does not fit" in refusal(tmp_path, {"files": ".", "scale": "1/255"}, takes(x=("uint8", [1, 4, 6, 3])))


def test_shorter_side_crop_and_letterbox(tmp_path):
    assert tensor(tmp_path, colour(), resize=8).shape == (1, 3, 8, 12)
    ramp = Image.fromarray(np.arange(24, dtype=np.uint8).reshape(4, 6))
    assert tensor(tmp_path, ramp, crop=2)[0, 0].tolist() == [[8, 9], [14, 15]]
    assert tensor(tmp_path, colour(), letterbox=12)[0, 0, :, 0].tolist() == [114] * 2 + [10] * 8 + [114] * 2
    assert "too small" in refusal(tmp_path, {"files": ".", "crop": 5}, ANY)


def test_an_input_overrides_the_shared_keys(tmp_path):
    colour().save(tmp_path / "a.png")
    source = {"resize": [2, 2], "scale": 2, "inputs": {"a": "a.png", "b": {"files": "a.png", "letterbox": 3}}}
    _, [sample] = load(tmp_path, source, takes(a=[1, 3, 2, 2], b=[1, 3, 3, 3]))
    assert (sample["a"][0, 0, 0, 0], sample["b"][0, 0, 1, 1]) == (20, 20)


def test_a_wrong_size_suggests_resize(tmp_path):
    colour(512, 304).save(tmp_path / "a.png")
    assert mentions(refusal(tmp_path, ".", takes(x=[1, 3, 512, 512])), "a.png", "'x'", "304x512", "resize: 512x512")


@pytest.mark.parametrize("side", [9000, 60000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "a.pgm").write_text(f"P5 {side} {side} 255 ")
    assert mentions(refusal(tmp_path, ".", ANY), "a.pgm", "limit")
