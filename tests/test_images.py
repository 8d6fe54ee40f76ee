import struct
import zlib
from unittest import mock

import numpy as np
import pytest
from helpers import COMMAND, encoded, examples, notes, photo, psnr, put, run, shards, write_csv
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import shardwright
from shardwright.encoding.samples import to_samples
from shardwright.errors import Reject
from shardwright.features.base import LoadedRow
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.imaging import decode
from shardwright.imaging.decoders import open_picture
from shardwright.imaging.geometry import Geometry
from shardwright.imaging.picture import Picture
from shardwright.manifest.rows import Row

MODES = ["short:60", "long:90", "70x50", "crop:64", "pad:80"]
LOW_BITS = {"12in16bit.tif", "16bit.cropped.tif", "16bit.MM.cropped.tif"}
STACKS = {"zPug_3.heic", "g4-multi.tiff", "multipage.tiff"}
NOT_PICTURES = {
    "DEM.npy", "LULC.npy", "REFERENCE_SCENES.npy", "10ct_32bit_128.tiff", "RGBA.uint16.tif",
    "cat-3113513_640_multichannel.tif", "float_nan.tif", "float_raster_with_nodata.tif",
    "gradient-1c-32b-float.tiff", "gradient-1c-64b-float.tiff", "gradient-3c-32b-float.tiff",
    "import-tiff-test2.tiff", "int16.tif", "int16_rgb.tif",
}  # fmt: skip
# It leaves the first two unturned, and takes another white for Lab.
MISREAD_BY_OPENCV = {"rot1mir0.avif", "hopper_orientation_6.webp", "hopper.Lab.tif"}


def stored(data, **settings):
    feature = ImageFeature(source="p", keys={"height": "h", "width": "w"}, **settings)
    return feature, to_samples(
        Features(image=feature), LoadedRow(Row("1", {"p": "p"}), {"p": data})
    )[0]


def pixels(data, **settings):
    feature, fields = stored(data, encoding="raw", **settings)
    return feature.decode("image", fields)["image"]


def reason(data, **settings):
    with pytest.raises(Reject) as caught:
        stored(data, **settings)
    return caught.value.reason


def by_opencv(path):
    """What another decoder makes of a file, on white. None where it cannot read the file."""
    import cv2

    if path.name in MISREAD_BY_OPENCV:
        return None
    raw = np.fromfile(path, np.uint8)
    found = cv2.imdecode(raw, cv2.IMREAD_UNCHANGED)
    if found is None:
        return None
    if found.ndim == 2 or found.shape[2] == 3:
        upright = cv2.imdecode(raw, cv2.IMREAD_COLOR)
        return None if upright is None else upright[..., ::-1]
    found = found / np.iinfo(found.dtype).max
    return (found[..., 2::-1] * found[..., 3:] + 1 - found[..., 3:]) * 255


def test_every_real_file_is_the_picture_or_truly_refused(data, tmp_path, out, tf):
    paths = sorted(
        p for top in ("formats", "camera") for p in (data / top).rglob("*") if p.is_file()
    )
    shardwright.convert(
        write_csv(tmp_path / "m.csv", [["path"], *([p] for p in paths)]), out, max_rejected=99
    )
    refused = {note["id"].rpartition("/")[2]: note["detail"] for note in notes(out)}
    assert refused.keys() == NOT_PICTURES | LOW_BITS | STACKS
    for names, remedy in (
        (NOT_PICTURES, "--recipe arrays"),
        (LOW_BITS, "--window"),
        (STACKS, "--frames"),
    ):
        assert all(remedy in refused[name] for name in names)
    for one in examples(shards(out)):
        assert tf.io.decode_image(one["image"][0]).shape == (*one["height"], *one["width"], 3)


def test_real_files_agree_with_an_independent_decoder(data):
    import imagecodecs

    differing, compared = {}, 0
    for path in sorted(p for top in ("formats", "camera") for p in (data / top).rglob("*.*")):
        if path.name in NOT_PICTURES | LOW_BITS:
            continue
        if path.suffix == ".png":  # libpng itself, which also applies a grey colour key.
            found = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
            found = found / np.iinfo(found.dtype).max
            alpha = found[..., -1:] if found.shape[2] in (2, 4) else 1
            theirs = (found[..., : 3 if found.shape[2] > 2 else 1] * alpha + 1 - alpha) * 255
        elif (theirs := by_opencv(path)) is None:
            continue
        ours = pixels(path.read_bytes(), frames="first")
        compared += 1
        if ours.shape[:2] != theirs.shape[:2] or psnr(ours, theirs) < 35:
            differing[path.name] = ours.shape[:2] == theirs.shape[:2] and psnr(ours, theirs)
    assert compared > 230 and not differing


@pytest.mark.parametrize("mode", [None, *MODES])
@pytest.mark.parametrize("kind", ["Landscape", "Portrait"])
def test_real_orientations_come_out_upright(data, kind, mode):
    first, *others = (
        pixels((data / f"formats/orientation/{kind}_{n}.jpg").read_bytes(), resize=mode)
        for n in range(1, 9)
    )
    assert min(psnr(first, other) for other in others) > 27  # Each file shows its own digit.
    assert psnr(first, first[:, ::-1]) < 22


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_in_any_format(kind, orientation):
    import io

    data = encoded(photo(0, (40, 20)), kind, orientation)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    np.testing.assert_array_equal(pixels(data), upright)
    fields = stored(data)[1]
    result = Image.open(io.BytesIO(fields["image"].values[0]))
    assert result.size == (*fields["w"].values, *fields["h"].values) == upright.size
    assert result.getexif().get(0x0112, 1) == 1


def test_depth_and_transparency():
    deep = Image.fromarray(np.array([[0, 256, 32768, 65535]], np.uint16))
    assert pixels(encoded(deep, "PNG"))[0, :, 0].tolist() == [0, 1, 128, 255]
    keyed = Image.new("P", (1, 1))
    keyed.putpalette([0, 0, 0])
    assert pixels(encoded(keyed, "PNG", transparency=0)).tolist() == [[[255] * 3]]
    assert pixels(encoded(Image.new("RGBA", (1, 1), (0, 0, 0, 128)), "PNG")).tolist() == [
        [[127] * 3]
    ]


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "TIFF"])
def test_the_first_frame(kind):
    red, blue = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    data = encoded(red, kind, save_all=True, append_images=[blue])
    assert psnr(pixels(data, frames="first" if kind == "TIFF" else None), red) > 35
    assert kind != "TIFF" or reason(data) == "several_frames"


def test_only_an_upright_rgb_jpeg_keeps_its_bytes():
    picture = photo(0)
    for data, kept in (
        (encoded(picture), True),
        (encoded(picture, progressive=True), True),
        (encoded(picture)[:-2], False),
        (encoded(picture)[:-2] + bytes(40) + b"\xff\xd9", False),
        (encoded(picture.convert("L")), False),
        (encoded(picture.convert("CMYK")), False),
        (encoded(picture, "MPO", save_all=True, append_images=[picture]), False),
        (encoded(picture, "PNG"), False),
    ):
        result = stored(data)[1]["image"].values[0]
        assert (result == data) == kept and decode.format_of(result) == "jpeg"


@pytest.mark.parametrize("resize", [None, "short:30"])
@pytest.mark.parametrize(
    ("mode", "progressive"), [("RGB", False), ("RGB", True), ("L", False), ("CMYK", False)]
)
def test_damaged_jpegs(resize, mode, progressive):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8))
    data = encoded(noise.convert(mode), progressive=progressive)
    half = len(data) // 2
    for damaged in (data[:half], data[:half] + data[half + 2000 :], data[:100]):
        assert reason(damaged, resize=resize) == "undecodable"


def test_real_files_that_opencv_misreads(data):
    def real(name):
        return pixels(next((data / "formats").rglob(name)).read_bytes())

    assert psnr(real("hopper.Lab.tif"), real("hopper_lzw.tif")) > 28
    assert psnr(real("hopper_orientation_6.webp"), real("hopper_lzw.tif")) > 24
    landscape = real("rot1mir0.avif")
    assert landscape.shape == (427, 640, 3) and landscape[0, :, 2].mean() > 200  # Sky on top.


@pytest.mark.parametrize("progressive", [False, True])
def test_stray_bytes_in_a_jpegs_header_are_harmless(progressive):
    data = encoded(photo(0), progressive=progressive)
    untidy = data.replace(b"\xff\xc4", b"left over by a camera\xff\xc4", 1)
    np.testing.assert_array_equal(pixels(untidy), pixels(data))


def test_a_progressive_jpeg_cut_between_scans():
    data = encoded(photo(0), progressive=True)
    assert reason(data[: data.rfind(b"\xff\xc4")]) == "undecodable"


def test_heic_names_its_extra(monkeypatch):
    monkeypatch.setattr(decode, "_register_heif", lambda: False)
    with pytest.raises(Reject, match="pip install pillow-heif"):
        stored(b"\0\0\0\x18ftypheic" + bytes(100))


def _one_colour_png(side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    rows = zlib.compress(bytes((-(-side // 8) + 1) * min(side, 14_000)))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def test_limits_refuse_quickly_under_a_memory_cap(pets, out):
    put(pets.parent / "img/000.jpg", _one_colour_png(14_000))
    put(pets.parent / "img/001.jpg", _one_colour_png(60_000))
    with open(pets.parent / "img/002.jpg", "wb") as sparse:
        sparse.truncate(5 << 30)
    capped = ["bash", "-c", 'ulimit -d 900000 -t 30; exec "$@"', "-"]
    result = run(*capped, *COMMAND, "convert", pets, out, "--max-rejected", "3", "--workers", "2")
    assert result.status == 0, result.err
    assert [n["reason"] for n in notes(out)] == ["too_many_pixels", "too_many_pixels", "too_large"]


def test_a_100_megapixel_photo_needs_no_option():
    data = encoded(Image.new("L", (11_648, 8_736), 90))
    assert pixels(data, resize="short:96").shape == (96, 128, 3)
    assert reason(data, max_pixels=10**8) == "too_many_pixels"
    assert (
        reason(encoded(photo(0, (1, 10_000))), resize="short:384", upscale=True)
        == "too_many_pixels"
    )


SIDES = st.integers(1, 40) | st.integers(1, 10_000)


@given(SIDES, SIDES, st.integers(1, 8), st.integers(1, 600), st.booleans())
@example(1, 10_000, 6, 384, False)
def test_geometry_for_any_size(width, height, orientation, side, upscale):
    def plan(mode):
        return Geometry.plan((width, height), orientation, mode, upscale)

    for mode, pick in (("short", min), ("long", max)):
        geometry = plan(f"{mode}:{side}")
        assert pick(geometry.canvas) == (side if upscale else min(side, pick(width, height)))
        scale = pick(geometry.canvas) / pick(width, height)
        for before, after in zip(geometry.upright, geometry.canvas, strict=True):
            assert abs(max(1, before * scale) - after) <= 0.5 + 1e-6
    assert plan(f"crop:{side}").canvas == plan(f"pad:{side}").canvas == (side, side)
    assert max(plan(f"pad:{side}").scaled) == side
    assert plan(f"crop:{side}").window == pytest.approx((min(width, height),) * 2)


@given(
    st.sampled_from([(1, 1), (1, 10_000), (10_000, 1), (7, 3), (1001, 803)]),
    st.sampled_from(MODES),
    st.integers(1, 8),
)
def test_odd_sizes_render(size, mode, orientation):
    found = pixels(
        encoded(Image.new("RGB", size, (200, 200, 200)), orientation=orientation), resize=mode
    )
    assert found.shape[1::-1] == Geometry.plan(size, orientation, mode, False).canvas
    assert found.max() == 200


def test_drafts_stay_above_40_db(data):
    import io

    values = []
    for path in [
        data / "camera/Apple iPhone 5.jpg",
        data / "formats/orientation/Landscape_6.jpg",
        *sorted(data.glob("photos/*/*"))[::40],
    ]:
        full = ImageOps.exif_transpose(Image.open(path))
        odd = encoded(full.crop((0, 0, full.width - 5, full.height - 3)), quality=92)
        full = Image.open(io.BytesIO(odd))
        for divisor in (2.1, 3.05, 4.1, 5.05, 6.1, 8.2, 10.1, 12.2, 20.2, 40):
            found = pixels(odd, resize=f"short:{int(min(full.size) / divisor)}")
            values.append(psnr(found, full.resize(found.shape[1::-1], Image.Resampling.LANCZOS)))
    assert min(values) >= 40


def test_camera_photos_are_decoded_at_a_quarter_and_stay_above_45_db(data):
    paths = sorted(data.glob("camera/*.jpg"))
    assert len(paths) == 7
    for path in paths:
        picture = open_picture(path.read_bytes())
        picture.decode = decode = mock.Mock(wraps=picture.decode)
        geometry = Geometry.plan(picture.size, picture.orientation, "short:384", False)
        found = picture.render(geometry)[..., :3]
        decode.assert_called_once_with(4)
        full = ImageOps.exif_transpose(Image.open(path))
        assert psnr(found, full.resize(geometry.canvas, Image.Resampling.LANCZOS)) > 45, path.name


@pytest.mark.parametrize(
    ("size", "side", "shrink"),
    [
        ((1280, 960), 300, 1),
        ((1600, 1200), 300, 2),
        ((3264, 2448), 388, 2),
        ((3264, 2448), 384, 4),
        ((3264, 2448), 256, 2),
        ((6000, 4000), 300, 8),
    ],
)
def test_only_large_images_get_the_narrow_margin(size, side, shrink):
    decode = mock.Mock(wraps=lambda by: np.zeros((size[1] // by, size[0] // by, 4), np.uint8))
    Picture(size, 1, decode).render(Geometry.plan(size, 1, f"short:{side}", False))
    decode.assert_called_once_with(shrink)


def test_pillows_own_limit_still_guards_other_code(pets, out):
    shardwright.convert(pets, out, encoding="png")
    assert Image.MAX_IMAGE_PIXELS
