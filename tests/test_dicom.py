"""On the sample files that are installed with pydicom, against its own pixels."""

import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from helpers import files, notes, psnr, put
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut, pixel_array

import shardwright
from shardwright.errors import Reject
from shardwright.imaging import arrays, dicom_files
from shardwright.imaging.decoders import open_picture

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SAMPLES = Path(pydicom.__file__).parent / "data/test_files"
# pydicom needs plug-ins for these. Each holds the picture of another sample.
TWINS = {
    "MR_small_jpeg_ls_lossless.dcm": "MR_small.dcm",
    "SC_rgb_jpeg_gdcm.dcm": "SC_rgb_rle.dcm",
    "SC_rgb_jls_lossy_line.dcm": "SC_rgb_rle.dcm",
    "SC_rgb_jls_lossy_sample.dcm": "SC_rgb_rle.dcm",
}
DAMAGED = {
    "MR_truncated.dcm",
    "JPEG2000-embedded-sequence-delimiter.dcm",
    "badVR.dcm",
    "nested_priv_SQ.dcm",
    "meta_missing_tsyntax.dcm",
}
WITHOUT_JUDGE = {
    "GDCMJ2K_TextGBR.dcm",
    "JPEG-lossy.dcm",
    "JPGExtended.dcm",
    "JPEGLSNearLossless_08.dcm",
    "JPEGLSNearLossless_16.dcm",
}


def shown(path):
    return open_picture(path.read_bytes()).decode(1).squeeze()


def edited(path, name="CT_small.dcm", **tags):
    header = pydicom.dcmread(SAMPLES / name)
    header.update(tags)
    header.save_as(put(path, ""))
    return header


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.dcm")), ids=lambda path: path.name)
def test_every_sample(path):
    header = pydicom.dcmread(SAMPLES / TWINS.get(path.name, path.name), force=True)
    if path.name in DAMAGED or "PixelData" not in header:
        with pytest.raises(Reject):
            shown(path)
        return
    values, picture = arrays.load(path.read_bytes(), path.name), shown(path)
    assert picture.shape[:2] == (header.Rows, header.Columns) and np.ptp(picture) > 40
    if path.name in WITHOUT_JUDGE:
        return
    expected = pixel_array(header)
    if header.SamplesPerPixel == 1:
        expected = apply_modality_lut(expected, header)
        expected = np.moveaxis(expected, 0, -1) if expected.ndim == 3 else expected
    if header.file_meta.TransferSyntaxUID == pydicom.uid.JPEGBaseline8Bit or "jls" in path.name:
        assert psnr(values, expected) > 40
    else:
        assert np.array_equal(values, expected)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_the_files_own_window(tmp_path, function, kind):
    tags = {"WindowCenter": [40, 300], "WindowWidth": [400, 1500], "VOILUTFunction": function}
    header = edited(tmp_path / "a", PhotometricInterpretation=kind, **tags)
    windowed = apply_voi_lut(apply_modality_lut(header.pixel_array, header), header)
    expected = (windowed + 32768 + 1024) / 65535 * 255
    assert (
        np.abs(shown(tmp_path / "a") - (255 - expected if kind[-1] == "1" else expected)).max()
        <= 0.51
    )


def test_a_table_and_the_groups_of_an_enhanced_file(tmp_path):
    table, group, rescale = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [256, 0, 8])
    table.add_new("LUTData", "US", list(range(255, -1, -1)))
    rescale.update({"RescaleSlope": 0.5, "RescaleIntercept": -300})
    group.update(
        {"FrameVOILUTSequence": [pydicom.Dataset()], "PixelValueTransformationSequence": [rescale]}
    )
    group.FrameVOILUTSequence[0].VOILUTSequence = [table]
    header = edited(tmp_path / "a", SharedFunctionalGroupsSequence=[group])
    assert np.array_equal(shown(tmp_path / "a"), 255 - (header.pixel_array // 2 - 300).clip(0, 255))


def test_a_palette():
    header = pydicom.dcmread(path := SAMPLES / "examples_palette.dcm")
    assert np.array_equal(shown(path), apply_color_lut(header.pixel_array, header) >> 8)


@pytest.mark.parametrize(
    "name",
    [
        "CT_small.dcm",
        "MR_small_RLE.dcm",
        "SC_rgb_jpeg_dcmtk.dcm",
        "JPEG2000.dcm",
        "MR_small_jpeg_ls_lossless.dcm",
    ],
)
def test_a_cut_file_is_rejected(tmp_path, name):
    with pytest.raises(Reject, match="undecodable"):
        shown(put(tmp_path / "a", (SAMPLES / name).read_bytes()[:-300]))


@pytest.fixture
def scans(tmp_path):
    for n in range(12):
        name = (f"IM{n:04d}", f"1.2.840.{n}", f"{n}.DCM")[n % 3]
        edited(
            tmp_path / "scans" / ("ill", "well")[n % 2] / name,
            PatientID=f"patient{n // 2}",
            PatientName="Secret^Name",
        )
    put(tmp_path / "scans/ill/README", "Notes")
    return tmp_path / "scans"


def test_only_named_tags_are_stored(scans, out):
    options = {"folds": 3, "group": "PatientID", "keep": "slice thickness:float,PixelSpacing:list"}
    done = shardwright.convert(
        scans, out, window=(-160, 240), channels=1, encoding="png", **options
    )
    assert done.written == 12 and shardwright.validate(out, against_sources=True).ok
    dataset, splits = shardwright.open(out), {}
    units = pydicom.dcmread(SAMPLES / "CT_small.dcm").pixel_array - 1024.0
    for split in dataset.splits:
        for one in dataset.records(split):
            assert (
                splits.setdefault(pydicom.dcmread(scans / one["id"].decode()).PatientID, split)
                == split
            )
            assert one["slice thickness"] == 5 and len(one["PixelSpacing"]) == 2
            assert np.array_equal(
                one["image"][..., 0], np.rint(((units + 160) / 400).clip(0, 1) * 255)
            )
    stored = b"".join(files(out).values())
    assert b"Secret" not in stored and b"patient0" not in stored


def test_a_mistyped_tag_is_told_from_a_missing_column(scans, out):
    with pytest.raises(shardwright.UsageError, match="nor the keyword of a DICOM tag"):
        shardwright.convert(scans, out, folds=3, group="Patient")


def test_an_array_keeps_the_true_values(scans, out, tmp_path):
    shardwright.convert(scans, out, put(tmp_path / "r.toml", '[features.hu]\ntype = "array"'))
    values = next(shardwright.open(out).records())["hu"]
    assert (values.min(), values.max()) == (-896, 1167)


def test_what_was_assumed_is_said(scans, out):
    shutil.copy(SAMPLES / "SC_rgb_rle_2frame.dcm", scans / "ill")
    said = " ".join(shardwright.convert(scans, out, max_rejected=1).warnings)
    assert "12 DICOM file(s) state no window" in said
    assert "--frames first" in notes(out)[0]["detail"]
    assert shardwright.convert(scans, out, frames="first", overwrite=True).written == 13


@pytest.mark.usefixtures("in_this_process")
def test_without_the_extra_the_message_names_it(scans, out, monkeypatch):
    monkeypatch.setattr(dicom_files, "is_installed", lambda: False)
    with pytest.raises(shardwright.DataError, match=r"pip install pydicom"):
        shardwright.convert(scans, out)
    assert {line["reason"] for line in notes(out)} == {"needs_extra"}


def ramp(low, high):
    return np.linspace(low, high, 128 * 128).round().astype("<i2").reshape(128, 128)


@pytest.mark.parametrize(
    "tags", [{}, {"PixelPaddingValue": -1990, "PixelPaddingRangeLimit": -2010}]
)
def test_padding_is_no_part_of_the_range(tmp_path, out, tags):
    (values := ramp(0, 2000))[:8] = -2000
    tags = {"PixelPaddingValue": -2000, "PixelData": values.tobytes()} | tags
    header = pydicom.dcmread(SAMPLES / "CT_small.dcm")
    header.update(tags)
    if "PixelPaddingRangeLimit" in header:
        header["PixelPaddingRangeLimit"].VR = "SS"
    header.save_as(put(tmp_path / "in/a/1.dcm", ""))
    shardwright.convert(tmp_path / "in", out, window="minmax", channels=1, encoding="png")
    image = next(shardwright.open(out).records())["image"][..., 0]
    assert not image[:8].any() and (image[8:].min(), image[8:].max()) == (0, 255)


@pytest.mark.parametrize("is_signed", [0, 1])
def test_a_table_that_starts_below_zero_in_implicit_vr(tmp_path, is_signed):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [2048, 64512, 8])  # 64512 is -1024.
    table.add_new("LUTData", "US", [n // 8 for n in range(2048)])
    header = pydicom.dcmread(SAMPLES / "CT_small.dcm")  # Its intercept is -1024.
    del header.PixelPaddingValue
    header.update({"VOILUTSequence": [table], "PixelRepresentation": is_signed})
    header.PixelData = ramp(0, 2047).tobytes()
    header.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    header.save_as(tmp_path / "a.dcm", implicit_vr=True)
    assert np.array_equal(shown(tmp_path / "a.dcm"), ramp(0, 2047) // 8)


def test_a_window_leaves_8_bit_colour_alone(tmp_path, out):
    shutil.copy(SAMPLES / "SC_rgb_rle.dcm", put(tmp_path / "in/a/1.dcm", ""))
    shardwright.convert(tmp_path / "in", out, window="-160,240", encoding="png")
    image = next(shardwright.open(out).records())["image"]
    assert np.array_equal(image, pixel_array(SAMPLES / "SC_rgb_rle.dcm"))


def test_oblong_pixels_become_square_unless_boxes_lie_on_them(tmp_path, out):
    edited(tmp_path / "a.dcm", PixelAspectRatio=[3, 2])
    source = put(tmp_path / "a.csv", "path,label,xmin,ymin,xmax,ymax\na.dcm,a,0,0,64,64\n")
    shardwright.convert(source, out, "default")
    assert next(shardwright.open(out).records())["image"].shape == (192, 128, 3)
    shardwright.convert(source, tmp_path / "boxes", "detection")
    boxes = next(shardwright.open(tmp_path / "boxes").records())["image/object/bbox"]
    assert boxes.tolist() == [[0, 0, 0.5, 0.5]]
