"""Frames of videos, and pages of TIFF, GIF and DICOM files. OpenCV and Pillow are the judges."""

import hashlib
import shutil
import zipfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pandas
import pydicom
import pytest
import tifffile
import videos
from helpers import encoded, files, meta, notes, photo, put, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from servers import Mock
from videos import number_in, spelling

import shardwright
from shardwright.features import frames as frames_feature
from shardwright.imaging.frames import choice
from shardwright.imaging.frames.video_file import Demuxer


def stored(out):
    return sorted(shardwright.open(out).records(), key=lambda one: (one["id"], one["frame/index"]))


def numbers(out):
    """Each record must show the frame that it says it is."""
    found = stored(out)
    assert [number_in(one["image"]) for one in found] == [one["frame/index"] for one in found]
    return [int(one["frame/index"]) for one in found]


@pytest.mark.parametrize(("name", "take"), [("bird.mkv", "all"), ("bottle-detection.mp4", "2fps")])
def test_real_videos_give_the_frames_of_opencv(data, out, name, take):
    path = data / "videos" / name
    shardwright.convert(path, out, frames=take, encoding="raw", records_per_shard=25)
    theirs, ours = videos.by_opencv(path), stored(out)
    times = np.array([time for _, time in theirs])
    nearest = [int(np.abs(times - at - 1e-6).argmin()) for at in np.arange(0, times[-1], 0.5)]
    wanted = list(range(len(theirs))) if take == "all" else nearest
    assert [one["frame/index"] for one in ours] == wanted
    for one in ours:
        pixels, time = theirs[one["frame/index"]]
        assert np.abs(one["image"].astype(int) - pixels).mean() < 1
        assert one["frame/time"] == pytest.approx(time, abs=0.002)


KINDS = {
    "h264.mp4": {},
    "h264.mkv": {},
    "h264.ts": {},
    "h264.flv": {},
    "h264.avi": {},
    "open.mp4": {"options": {"x264-params": "open-gop=1:keyint=11:bframes=3:b-adapt=0"}},
    "refresh.mp4": {"options": {"x264-params": "intra-refresh=1:keyint=12:bframes=0"}},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": "log-level=none", "qmax": "30"}},
    "vp8.webm": {"codec": "libvpx"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mjpeg.avi": {"codec": "mjpeg", "options": {"bf": "0"}},
    "mpeg2.mpg": {"codec": "mpeg2video"},
    "mpeg2.ts": {"codec": "mpeg2video"},
}


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    for name, settings_of_it in KINDS.items():
        videos.write(folder / name, 60, **settings_of_it)
    return folder


@pytest.mark.parametrize(
    ("take", "wanted"),
    [("all", range(60)), ("every:7", range(0, 60, 7)), ("1fps", [0, 25, 50]), ("first", [0])],
)
def test_every_kind_of_video_gives_its_own_frames(kinds, out, take, wanted):
    done = shardwright.convert(kinds, out, frames=take, records_per_shard=7)
    assert (done.written, done.reasons) == (len(KINDS), {})
    assert numbers(out) == [*wanted] * len(KINDS)
    assert all(one["frame/time"] == pytest.approx(one["frame/index"] / 25) for one in stored(out))


def test_the_bytes_do_not_depend_on_the_workers(kinds, tmp_path):
    for workers in (1, 2):
        shardwright.convert(kinds, tmp_path / f"{workers}", frames="every:2", workers=workers)
    assert files(tmp_path / "1") == files(tmp_path / "2")


@settings(max_examples=200)
@given(st.lists(st.integers(1, 900), min_size=1, max_size=40), st.sampled_from([0.3, 1, 2, 7, 500]))
def test_a_rate_takes_the_frame_nearest_to_each_moment(gaps, rate):
    times = np.cumsum([0, *gaps]) / 1000 + np.arange(len(gaps) + 1) * 1e-6  # So that none tie.
    moments = np.arange(0, times[-1] + (times[-1] - times[-2]) / 2, 1 / rate)
    nearest = np.unique(np.abs(times - moments[:, None]).argmin(axis=1))
    assert choice.Choice(per_second=rate).among(len(times), times).tolist() == nearest.tolist()


def test_a_variable_frame_rate(tmp_path, out):
    stamps = [*range(0, 1000, 20), *range(1000, 4001, 500)]
    path = videos.write(tmp_path / "a.mp4", len(stamps), stamps=stamps)
    shardwright.convert(path, out, frames="2fps")
    assert numbers(out) == [0, 25, *range(50, 57)]
    assert [one["frame/time"] for one in stored(out)] == pytest.approx(np.arange(9) / 2)


def test_a_trimmed_video_starts_where_a_player_does(tmp_path, out):
    path = videos.write(tmp_path / "a.mp4", 30, stamps=[40 * n - 200 for n in range(30)])
    shardwright.convert(path, out, frames="all")
    theirs = [number_in(pixels) for pixels, _ in videos.by_opencv(path)]
    assert [number_in(one["image"]) for one in stored(out)] == theirs == [*range(5, 30)]


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_turn_is_undone(tmp_path, out, degrees, mirrored):
    pixels = np.asarray(photo(0, (96, 64)))
    path = videos.write(
        tmp_path / "a.mov",
        [pixels] * 3,
        prepare=lambda s: s.set_display_rotation(degrees, mirrored),
    )
    shardwright.convert(path, out, frames="every:2")
    upright = np.rot90(pixels, degrees // 90)
    wanted = upright[:, ::-1] if mirrored else videos.by_opencv(path)[0][0]
    assert all(np.abs(one["image"].astype(int) - wanted).mean() < 5 for one in stored(out))


def test_oblong_pixels_are_made_square(tmp_path, out):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    shardwright.convert(videos.write(tmp_path / "a.mp4", 3, prepare=widen), out, frames="all")
    assert numbers(out) == [0, 1, 2] and stored(out)[0]["image"].shape == (64, 128, 3)


@pytest.mark.parametrize("codec", ["libx264", "libvpx-vp9"])
@pytest.mark.parametrize(("space", "color_range"), [(1, 1), (1, 2), (6, 1), (6, 2)])
def test_colours_follow_the_stated_range_and_matrix(tmp_path, out, codec, space, color_range):
    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = space, color_range

    colours = np.array([[[20, 20, 20], [235, 235, 235], [200, 40, 40], [40, 200, 60]]], np.uint8)
    pixels = colours.repeat(34, 0).repeat(34, 1)[:, :134]  # Its width is no multiple of 8.
    path = videos.write(tmp_path / "a.mkv", [pixels] * 2, codec, prepare=tag)
    shardwright.convert(path, out, frames="all", encoding="png")
    found = stored(out)[0]["image"].astype(int)
    assert np.abs(found[17, [17, 51, 85, 133]] - colours[0]).max() <= 4


def test_the_dataset_of_videos_through_its_life(tmp_path, out, cli):
    source, options = tmp_path / "in", {"frames": "every:5", "split": "train=0.5,val=0.5"}
    for number in range(6):
        videos.write(source / f"{'ab'[number % 2]}/{number}.mp4", 20 + 5 * number)
    put(source / "a/still.png", encoded(Image.fromarray(spelling(0)), "PNG"))
    done = shardwright.convert(source, out, **options)
    assert (done.written, sum(done.splits.values()), done.label_names) == (7, 40, ["a", "b"])
    table = shardwright.open(out).to_pandas()
    assert set(table.groupby("id")["split"].nunique()) == {1} and table["split"].nunique() == 2
    assert (table["id"].str[0] == table["label_name"]).all() and numbers(out)
    assert shardwright.validate(out, against_sources=True).ok

    (source / "a/0.mp4").rename(source / "b/0.mp4")
    videos.write(source / "a/new.mp4", 11)
    done = shardwright.convert(source, out, **options)
    assert (done.decoded, done.changes.added, done.changes.relabelled) == (1, 1, 1)
    assert shardwright.validate(out, against_sources=True).ok

    assert shardwright.audit(out).images == 43
    of_source = shardwright.audit(source, frames="all")
    assert of_source.images == 8 and any("first frame" in one for one in of_source.warnings)
    assert '"rows": 8' in (measured := cli("stats", source, "--frames", "every:5", "--json").out)
    assert str(43 * 96 * 64) in measured
    assert cli("preview", out, "-o", tmp_path / "p.png", "--against-sources").status == 0
    assert cli("extract", out, tmp_path / "x").status == 0
    assert len(list((tmp_path / "x").rglob("*.jpg"))) == 43
    listed = pandas.read_csv(tmp_path / "x/manifest.csv").set_index("id").loc["a/new.mp4@10"]
    assert [*listed[["source_id", "frame/index", "frame/time"]]] == ["a/new.mp4", 10, 0.4]
    assert cli("preview", out, "-o", tmp_path / "p.png", "--ids", "a/new.mp4@10").status == 0
    with pytest.raises(shardwright.UsageError, match=r"whole files\. Write 'a/new.mp4' "):
        shardwright.convert(source, out, exclude=put(tmp_path / "e", "a/new.mp4@10"), **options)
    for format in ("arrayrecord", "webdataset", "parquet"):
        done = shardwright.convert(out, tmp_path / format, format=format)
        assert "repeated_ids" not in done.warning_codes
        assert shardwright.diff(out, tmp_path / format).same
    for reader in (shardwright.open(out).tf(), shardwright.open(out).torch()):
        assert all(number_in(np.asarray(one["image"])) == one["frame/index"] for one in reader)

    videos.write(tmp_path / "more/a/late.mp4", 7)
    assert sum(shardwright.convert(tmp_path / "more", out, append=True).splits.values()) == 45


def test_videos_in_a_table_a_zip_and_on_the_web(tmp_path):
    data = videos.write(tmp_path / "in/clips/a.mp4", 30).read_bytes()
    digest = hashlib.sha256(data).hexdigest()
    table = write_csv(
        tmp_path / "in/list.csv", [("video", "label", "sum"), ("clips/a.mp4", "x", digest)]
    )
    with zipfile.ZipFile(tmp_path / "in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x/a.mp4", data)
    tar = shutil.make_archive(tmp_path / "in", "tar", tmp_path / "in/clips")
    server = Mock()
    server.answer = lambda request: (200, {}, data)
    sources = [table, table.parent, tmp_path / "in.zip", tar, [{"url": f"{server.url}/watch"}]]
    for number, source in enumerate(sources):
        options = {"sha256": "sum"} if number == 0 else {"allow_private_hosts": True}
        shardwright.convert(
            source, out := tmp_path / f"{number}", frames="every:4", shards=2, **options
        )
        assert numbers(out) == [*range(0, 30, 4)]
    server.close()


def test_a_video_without_the_option_names_it(tmp_path, out, cli):
    path = videos.write(tmp_path / "in/a/x.mp4", 3)
    table = write_csv(tmp_path / "m.csv", [("path",), ("in/a/x.mp4",)])
    unnamed = [{"path": str(put(tmp_path / "x", path.read_bytes()))}]
    for source in (tmp_path / "in", path, table, unnamed):
        with pytest.raises(shardwright.ShardwrightError, match="--frames 1fps"):
            shardwright.convert(source, out, overwrite=True)
    put(tmp_path / "in/a/y.jpg", encoded(photo(0)))
    done = shardwright.convert(tmp_path / "in", out, overwrite=True)
    assert "--frames" in done.warnings[done.warning_codes.index("videos_unused")]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"frames": "some"}, "every:10"),
        ({"frames": "0fps"}, "every:10"),
        ({"frames": "every:0"}, "every:10"),
        ({"frames": "all", "tile": 8}, "not both"),
        ({"frames": "all", "recipe": "arrays"}, "--frames"),
    ],
)
def test_wrong_options_are_refused(pets, out, options, said):
    with pytest.raises(shardwright.UsageError, match=said):
        shardwright.convert(pets, out, **options)


def noisy(count):
    chance = np.random.default_rng(0)
    grain = chance.integers(-20, 20, (count, 64, 96, 1))
    return [(spelling(n) + grain[n]).astype(np.uint8) for n in range(count)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
@pytest.mark.parametrize("packet", [12, 16, 18])
def test_damage_costs_the_frames_up_to_the_next_key_frame(tmp_path, out, name, packet):
    path = videos.write(tmp_path / "in" / name, noisy(48))
    intact, data = videos.by_opencv(path), bytearray(path.read_bytes())
    start, size, _, _ = videos.packets(path)[packet]
    data[start + size // 2 : start + size - 8] = bytes(size - 8 - size // 2)
    put(path, data)
    options = {"frames": "all", "encoding": "png", "records_per_shard": 10}
    with pytest.raises(shardwright.DataError, match=r"only in part.*Frames? \d+"):
        shardwright.convert(path.parent, out, **options)
    done = shardwright.convert(path.parent, out, max_rejected=1, **options)
    lost = {*range(48)} - {*numbers(out)}
    # Without timestamps, nothing tells which frames come after the damage.
    assert lost and lost <= {*range(10, 48 if name == "a.avi" else 24)} and done.written == 1
    for one in stored(out):  # No frame that the damage has touched is stored.
        assert np.abs(one["image"].astype(int) - intact[one["frame/index"]][0]).max() <= 3
    listed = notes(out, "adjusted")
    assert {line["reason"] for line in listed} == {"frames_lost"}
    assert f" {min(lost)}" in listed[0]["detail"]
    assert shardwright.validate(out, against_sources=True).ok
    shardwright.convert(
        path.parent, out, max_rejected=1, overwrite=True, format="parquet", **options
    )
    assert notes(out, "adjusted") == listed  # Frames that are copied keep their row's account.


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_video_that_is_cut_short_says_so(tmp_path, out, name):
    muxing = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = videos.write(tmp_path / "in" / name, noisy(48), options={"bf": "0"}, **muxing)
    put(path, path.read_bytes()[: videos.packets(path)[30][0] + 40])
    shardwright.convert(path.parent, out, frames="all", max_rejected=1)
    assert numbers(out) == [*range(24 if name == "a.avi" else 30)]  # Its frames are counted.
    assert any("cut short" in line["detail"] for line in notes(out, "adjusted"))


def test_a_hole_in_the_container_is_not_passed_over(tmp_path, out):
    path = videos.write(tmp_path / "in/a.mkv", noisy(48), cluster_time_limit="100")
    data, (start, size, _, _) = bytearray(path.read_bytes()), videos.packets(path)[15]
    data[start - 10 : start + size] = bytes(size + 10)
    put(path, data)
    shardwright.convert(path.parent, out, frames="all", max_rejected=1)
    assert all(number_in(one["image"]) == round(one["frame/time"] * 25) for one in stored(out))
    assert 36 <= len(stored(out)) < 48
    assert any("missing" in line["detail"] for line in notes(out, "adjusted"))


@pytest.mark.parametrize("start", [25, 41, 66])
@pytest.mark.parametrize(
    ("name", "settings_of_it"),
    [
        ("a.ts", {}),
        ("a.flv", {}),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.avi", {"codec": "mpeg4", "options": {"bf": "0"}}),
        ("a.mxf", {"codec": "mpeg2video"}),
    ],
)
def test_a_zeroed_block_never_gives_a_wrong_time_in_silence(
    tmp_path, out, name, settings_of_it, start
):
    data = bytearray(videos.write(tmp_path / name, noisy(60), **settings_of_it).read_bytes())
    start, length = len(data) * start // 100, len(data) // 12
    data[start : start + length] = bytes(length)
    shardwright.convert(put(tmp_path / "in" / name, data).parent, out, frames="all", max_rejected=1)
    assert all(number_in(one["image"]) == round(one["frame/time"] * 25) for one in stored(out))
    assert 8 < len(stored(out)) < 60
    assert {line["reason"] for line in notes(out, "adjusted")} == {"frames_lost"}


def test_a_flash_video_that_ends_between_two_packets_says_so(tmp_path, out):
    path = videos.write(tmp_path / "in/a.flv", 60)
    put(path, path.read_bytes()[: videos.packets(path)[30][0]])
    shardwright.convert(path.parent, out, frames="all", max_rejected=1)
    assert len(numbers(out)) > 25 and "cut short" in notes(out, "adjusted")[0]["detail"]


def test_joined_recordings_are_whole_and_each_has_its_own_pixel_aspect(tmp_path, out):
    def recording(numbers_in_it, aspect, stamps=None):
        def prepare(stream):
            stream.codec_context.sample_aspect_ratio = Fraction(aspect)

        frames = [spelling(number) for number in numbers_in_it]
        return videos.write(tmp_path / "x.ts", frames, stamps=stamps, prepare=prepare).read_bytes()

    put(tmp_path / "in/a.ts", recording(range(200), 1) + recording(range(200, 224), 2))
    assert shardwright.convert(tmp_path / "in", out, frames="all").reasons == {}
    assert numbers(out) == [*range(224)]
    assert [one["image"].shape[1] for one in stored(out)] == [96] * 200 + [192] * 24


def test_two_frames_of_one_time_leave_the_other_times_alone(tmp_path, out):
    stamps = [*range(0, 300, 30), *range(1000, 6000, 500)]
    path = videos.write(tmp_path / "x.webm", len(stamps), "libvpx", stamps=stamps)
    with av.open(str(path)) as source, av.open(str(tmp_path / "a.webm"), "w") as tied:
        stream = tied.add_stream_from_template(source.streams.video[0])
        for packet in (one for one in source.demux(video=0) if one.size):
            packet.stream, packet.pts = stream, 120 if packet.pts == 150 else packet.pts
            packet.dts = packet.pts
            tied.mux(packet)
    shardwright.convert(tmp_path / "a.webm", out, frames="all")
    assert numbers(out) == [*range(20)] and stored(out)[-1]["frame/time"] == 5.5


@pytest.mark.parametrize("name", ["a.mts", "a.mp4", "a.mkv"])
@pytest.mark.parametrize("fields_in_a_packet", [1, 2])
def test_two_fields_make_one_frame(tmp_path, out, name, fields_in_a_packet):
    path = videos.write_fields(tmp_path / name, 36, fields_in_a_packet)
    assert [number_in(pixels) for pixels, _ in videos.by_opencv(path)] == [*range(36)]
    assert shardwright.convert(path, out, frames="5fps").reasons == {}
    assert numbers(out) == [*range(0, 36, 5)]


def test_a_recording_that_starts_within_intra_refresh_is_not_damaged(tmp_path, out):
    data = videos.write(tmp_path / "x.ts", 60, **KINDS["refresh.mp4"]).read_bytes()
    path = put(tmp_path / "a.ts", data[videos.packets(tmp_path / "x.ts")[14][0] :])
    assert shardwright.convert(path, out, frames="all").reasons == {}
    shown = [number_in(one["image"]) for one in stored(out)]
    assert len(shown) > 20 and shown == [*range(60 - len(shown), 60)]


def test_a_cover_picture_is_no_frame(tmp_path, out):
    with av.open(str(put(tmp_path / "in/a.mp4", "")), "w") as container:
        sound, cover = container.add_stream("aac", 8000), container.add_stream("mjpeg")
        cover.width, cover.height, cover.pix_fmt = 96, 64, "yuvj420p"
        cover.disposition = av.stream.Disposition.attached_pic
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 2048), np.float32), "fltp")
        silence.sample_rate = 8000
        container.mux(cover.encode(av.VideoFrame.from_ndarray(spelling(7).copy(), "rgb24")))
        container.mux([*sound.encode(silence), *sound.encode()])
    with pytest.raises(shardwright.DataError, match="holds no video"):
        shardwright.convert(tmp_path / "in", out, frames="all")


def test_colours_that_ffmpeg_cannot_convert_are_not_called_damage(tmp_path, out):
    def tag(stream):
        stream.codec_context.colorspace = 8

    with pytest.raises(shardwright.DataError, match="colour matrix 8"):
        shardwright.convert(videos.write(tmp_path / "a.mp4", 2, prepare=tag), out, frames="all")


def test_a_preview_shows_a_crop_beside_its_own_frame(tmp_path, out, cli):
    videos.write(tmp_path / "a.mp4", [np.full((64, 96, 3), one, np.uint8) for one in (60, 180)])
    table = write_csv(tmp_path / "m.csv", [("path", "box"), ("a.mp4", "8 8 56 56")])
    shardwright.convert(table, out, frames="all", crop="box", box_format="xyxy")
    cli("preview", out, "-o", tmp_path / "p.png", "--against-sources", "--ids", "a.mp4@1")
    grey = np.asarray(Image.open(tmp_path / "p.png").convert("L")).astype(int)
    assert (abs(grey - 60) < 4).sum() < 0.02 * (abs(grey - 180) < 4).sum()


def test_a_file_that_is_no_video_costs_its_row(tmp_path, out):
    data = videos.write(tmp_path / "in/good.mp4", 10).read_bytes()
    for name, content in {"empty": b"", "text": b"no video", "cut": data[:1000]}.items():
        put(tmp_path / f"in/{name}.mp4", content)
    with av.open(str(tmp_path / "in/sound.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000)
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 2048), np.float32), "fltp")
        silence.sample_rate = 8000
        container.mux([*stream.encode(silence), *stream.encode()])
    done = shardwright.convert(tmp_path / "in", out, frames="all", max_rejected=4)
    assert done.reasons == {"rejected": {"not_an_image": 1, "undecodable": 3}}
    assert numbers(out) == [*range(10)]


def test_a_playlist_opens_no_file_and_no_address(tmp_path, out, monkeypatch):
    other, asked = videos.write(tmp_path / "other.ts", 10), []
    server = Mock()
    server.answer = lambda request: (asked.append(request.path), (200, {}, other.read_bytes()))[1]
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    lists = {
        "web.m3u8": playlist.format(f"{server.url}/other.ts"),
        "web.mp4": playlist.format(f"{server.url}/other.ts"),
        "file.mp4": playlist.format(other),
        "joined.mp4": "ffconcat version 1.0\nfile other.ts\n",
    }
    monkeypatch.chdir(tmp_path)
    for name, text in lists.items():
        put(tmp_path / name, text)
    with av.open("joined.mp4") as followed:  # FFmpeg would follow it, if it were allowed to.
        assert len(list(followed.decode(video=0))) == 10
    table = write_csv(tmp_path / "m.csv", [("path",), *([name] for name in lists), ("other.ts",)])
    done = shardwright.convert(table, out, frames="all", max_rejected=4)
    assert (done.rejected, done.splits, asked) == (4, {"train": 10}, [])
    server.close()


@pytest.mark.parametrize("key_frames", [12, 1000])
def test_ranges_decode_each_packet_about_once(
    tmp_path, out, in_this_process, monkeypatch, key_frames
):
    decoded, ranges, decode = [], [], Demuxer.decode
    monkeypatch.setattr(Demuxer, "decode", lambda d, p: (decoded.append(1), decode(d, p))[1])
    monkeypatch.setattr(frames_feature, "_BYTES_OF_A_RANGE", 80_000)
    frames_of = frames_feature.video.frames
    monkeypatch.setattr(
        frames_feature.video, "frames", lambda *a: (ranges.append(a[3].start), frames_of(*a))[1]
    )
    path = videos.write(tmp_path / "a.mp4", 240, options={"g": str(key_frames)})
    shardwright.convert(path, out, frames="all", workers=1)
    assert numbers(out) == [*range(240)] and len(ranges) > 8
    assert len(decoded) < (300 if key_frames == 12 else 400)  # The probe decodes some too.
    assert key_frames != 12 or all(start % 12 == 0 for start in ranges[1:])


def test_a_video_in_a_bucket_is_read_by_ranges(bucket, proxy, tmp_path, out):
    bucket.put("in/a/x.mp4", videos.write(tmp_path / "x.mp4", 60).read_bytes())
    answer, whole = proxy.answer, []

    def watched(request):
        if "alt=media" in request.path and not request.headers.get("Range"):
            whole.append(request.path)
        return answer(request)

    proxy.answer = watched
    shardwright.convert(f"{bucket.url}/in", out, frames="5fps")
    assert numbers(out) == [*range(0, 60, 5)] and not whole


def test_videos_under_the_hostile_replay(bucket, dataflow, tmp_path, out):
    for name in ("a/x.mp4", "b/y.mkv"):
        videos.write(tmp_path / "in" / name, 30 + len(name) * (name[0] == "a"))
    source, options = bucket.upload(tmp_path / "in", "in"), {"frames": "every:3", "shards": 2}
    dataflow.seed = 1
    shardwright.convert(source, f"{bucket.url}/out", beam_args=dataflow.flags, **options)
    shardwright.convert(tmp_path / "in", out, **options)
    assert bucket.files("out") == files(out) and len(numbers(out)) == 23


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG"])
def test_an_animation_has_its_times(tmp_path, out, kind):
    first, *others = (Image.fromarray(spelling(number)) for number in range(5))
    data = encoded(
        first, kind, save_all=True, append_images=others, duration=[100, 400, 500, 50, 50]
    )
    put(tmp_path / f"in/a.{kind.lower()}", data)
    done = shardwright.convert(tmp_path / "in", out, frames="2fps", shards=2)
    assert numbers(out) == [0, 2, 3] and "animation" not in done.warning_codes
    assert [one["frame/time"] for one in stored(out)] == [0, 0.5, 1]


def test_the_still_picture_before_an_animation_is_no_frame(tmp_path, out):
    still, *frames = (Image.fromarray(spelling(number)) for number in (77, 0, 1, 2))
    data = encoded(still, "PNG", save_all=True, append_images=frames, default_image=True)
    shardwright.convert(put(tmp_path / "in/a.png", data).parent, out, frames="all")
    assert numbers(out) == [0, 1, 2]


def test_a_tiff_whose_pages_cannot_all_be_reached_is_rejected(tmp_path, out):
    stack = np.stack([spelling(number)[..., 0] for number in range(6)])
    tifffile.imwrite(whole := put(tmp_path / "in/whole.tif", ""), stack, imagej=True)
    tifffile.imwrite(tmp_path / "in/one_page.tif", stack, imagej=True, truncate=True)
    put(tmp_path / "in/cut.tif", whole.read_bytes()[: stack.size // 2])
    done = shardwright.convert(tmp_path / "in", out, frames="all", max_rejected=2)
    assert done.reasons == {"rejected": {"several_frames": 1, "undecodable": 1}}
    assert numbers(out) == [*range(6)]


def test_the_pages_of_a_tiff(tmp_path, out):
    pages = [spelling(0), spelling(1, (48, 80)), spelling(2)[..., 0].astype(np.uint16) * 8]
    with tifffile.TiffWriter(put(tmp_path / "in/a.tif", "")) as tiff:
        for page in pages:
            tiff.write(page, metadata=None)
            tiff.write(spelling(9, (8, 8)), subfiletype=1, metadata=None)  # A preview is no page.
    shardwright.convert(tmp_path / "in", out, frames="all", window="minmax")
    assert numbers(out) == [0, 1, 2] and {one["frame/time"] for one in stored(out)} == {-1}
    assert [one["image"].shape[:2] for one in stored(out)] == [page.shape[:2] for page in pages]
    assert shardwright.validate(out, against_sources=True).ok
    for options, said in (
        ({"frames": "all"}, "Frame 2: .*--window"),
        ({"frames": "1fps"}, "every:N"),
    ):
        with pytest.raises(shardwright.DataError, match=said):
            shardwright.convert(tmp_path / "in", tmp_path / options["frames"], **options)


def test_the_frames_of_a_dicom_file(tmp_path, out):
    path = Path(pydicom.__file__).parent / "data/test_files/examples_ybr_color.dcm"
    header = pydicom.dcmread(put(tmp_path / "in/a.dcm", path.read_bytes()))
    shardwright.convert(tmp_path / "in", out, frames="every:9", encoding="png")
    assert [one["frame/index"] for one in stored(out)] == [0, 9, 18, 27]
    for one in stored(out):
        assert np.abs(one["image"].astype(int) - header.pixel_array[one["frame/index"]]).mean() < 1
        assert one["frame/time"] == pytest.approx(one["frame/index"] * header.FrameTime / 1000)
    assert meta(out)["requires"] == ["feature:frames"]
