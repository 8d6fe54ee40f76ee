"""Label Studio's JSON beside its own converter, Vertex AI's JSON Lines, and CVAT's videos."""

import json

import numpy as np
import pytest
from helpers import encoded, examples, meta, notes, photo, put, shards
from test_right_by_default import stored_boxes, stored_masks

import shardwright

SIZE = 80, 40
CONFIG = """<View><Image name="image" value="$image"/>
<RectangleLabels name="box" toName="image">
<Label value="cat"/><Label value="dog"/></RectangleLabels>
<PolygonLabels name="area" toName="image"><Label value="emu"/></PolygonLabels></View>"""


def result(kind, names, control="box", **value):
    sizes = {"original_width": SIZE[0], "original_height": SIZE[1]}
    held = {"type": kind, "from_name": control, "to_name": "image", "value": value | {kind: names}}
    return held | sizes


def rectangle(name, x=10, rotation=0):
    return result("rectanglelabels", [name], x=x, y=25, width=20, height=50, rotation=rotation)


def work(*results, by=1, **more):
    return {"id": by, "result": list(results), "completed_by": by, "was_cancelled": False} | more


@pytest.fixture
def export(tmp_path):
    """Writes an export with a task for each list of annotations, and the tasks' images."""

    def write(*tasks, **more):
        held = []
        for number, annotations in enumerate(tasks):
            put(tmp_path / f"in/pics/a {number}.jpg", encoded(photo(number, SIZE)))
            forms = ("/data/local-files/?d=pics/a%20{}.jpg", "/data/upload/3/1a2b3c4d-a%20{}.jpg")
            data = {"image": forms[number % 2].format(number)}
            held.append({"id": number + 1, "annotations": annotations, "data": data} | more)
        return put(tmp_path / "in/project-3-at-2026.json", json.dumps(held))

    return write


@pytest.mark.parametrize("by_name", [False, True])
def test_boxes_and_polygons_are_those_of_its_converter(export, out, tmp_path, by_name):
    from label_studio_sdk.converter import Converter

    polygon = result("polygonlabels", ["emu"], "area", points=[[10, 10], [60, 20], [30, 90]])
    guess = [{"result": [rectangle("dog", 70)]}]
    path = export(
        [work(rectangle("cat"), polygon)],
        [work(rectangle("dog", 40)), work(rectangle("cat"), by=2, was_cancelled=True)],
        [],
        predictions=guess,
    )
    done = shardwright.convert(path if by_name else path.parent, out)
    assert (done.layout, done.written) == ("label-studio", 2)
    assert [line["reason"] for line in notes(out, "filtered")] == ["unannotated"]

    tasks = json.loads(path.read_text())[:2]
    for number, task in enumerate(tasks):  # With files that exist, it fetches nothing.
        task["data"]["image"] = str(path.parent / f"pics/a {number}.jpg")
    converter = Converter(CONFIG, str(tmp_path), download_resources=False)
    converter.convert_to_coco(
        str(put(tmp_path / "t.json", json.dumps(tasks))), str(tmp_path / "coco"), is_dir=False
    )
    coco = json.loads((tmp_path / "coco/result.json").read_text())
    names = {one["id"]: one["name"] for one in coco["categories"]}
    theirs = sorted((names[one["category_id"]], *one["bbox"]) for one in coco["annotations"])
    ours = [(name, x0, y0, x1 - x0, y1 - y0) for name, x0, y0, x1, y1 in stored_boxes(out, SIZE)]
    assert [one[0] for one in ours] == [one[0] for one in theirs] == ["cat", "dog", "emu"]
    np.testing.assert_allclose([one[1:] for one in ours], [one[1:] for one in theirs], atol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_brush_masks_are_those_of_its_converter(export, out, seed):
    from label_studio_sdk.converter import brush

    coarse = np.random.default_rng(seed).random((2, 10, 10)) > 0.7
    painted = np.kron(coarse, np.ones((4, 8), np.uint8)) * np.uint8(255)
    packed = [brush.mask2rle(one) for one in painted]
    strokes = [
        result("brushlabels", [name], format="rle", rle=rle)
        for name, rle in zip(("cat", "dog"), packed, strict=True)
    ]
    shardwright.convert(export([work(*strokes)]), out)
    cat, dog = (np.reshape(brush.decode_rle(rle), (40, 80, 4))[..., 3] > 0 for rle in packed)
    assert (stored_masks(out)[0] == np.where(dog, 2, cat)).all()


def test_a_rectangle_turns_about_its_corner_in_pixels(export, out):
    """The converter turns it in percent, which is right only for a square image."""
    shardwright.convert(export([work(rectangle("cat", 50, rotation=90))]), out)
    assert stored_boxes(out, SIZE) == [("cat", 20, 10, 40, 26)]


def test_choices_are_labels(export, out):
    answers = (["cat"], ["dog"], ["cat"])
    path = export(*([work(result("choices", names, "kind"))] for names in answers))
    shardwright.convert(path.parent, out, no_shuffle=True)
    assert [one["label"] for one in examples(shards(out))] == [[0], [1], [0]]
    assert shardwright.validate(out, against_sources=True).ok


def test_keypoints_belong_to_their_region(export, out):
    def point(name, x, **more):
        return result("keypointlabels", [name], "point", x=x, y=50, width=1) | more

    regions = [rectangle("cat") | {"id": "a"}, rectangle("dog", 60) | {"id": "b"}]
    points = [point("nose", 20), point("tail", 50, parentID="b")]
    shardwright.convert(export([work(*regions, *points)]), out)
    (record,) = examples(shards(out))
    assert record["image/object/keypoint/text"] == [b"nose", b"tail"] * 2
    assert record["image/object/keypoint/x"] == pytest.approx([0.2, 0, 0, 0.5])
    assert record["image/object/keypoint/visibility"] == [2, 0, 0, 2]


def test_annotators_who_disagree_stop_the_job(export, out, cli):
    same = [work(rectangle("cat") | {"id": "x"}), work(rectangle("cat") | {"id": "y"}, by=2)]
    path = export(
        same, [work(rectangle("cat")), work(rectangle("dog"), by=2)], [work(rectangle("emu"))]
    )
    refused = cli("convert", path, out)
    assert refused.status == 2 and "1 task(s)" in refused.err and "--annotator 2" in refused.err
    assert cli("convert", path, out, "--annotator", "2").status == 0
    assert [box[0] for box in stored_boxes(out, SIZE)] == ["cat", "dog", "emu"]


def test_vertex_s_json_lines(bucket, tmp_path, out):
    def write(name, *annotations):
        lines = [
            {
                "imageGcsUri": bucket.put(f"{at}.jpg", encoded(photo(at, SIZE))),
                "dataItemResourceLabels": {"aiplatform.googleapis.com/ml_use": use},
            }
            | own
            for at, (own, use) in enumerate(
                zip(annotations, ("training", "validation"), strict=True)
            )
        ]
        return put(tmp_path / name / "all.jsonl", "\n".join(map(json.dumps, lines)))

    box = {"displayName": "cat", "xMin": "0.25", "xMax": "0.5", "yMax": 0.5}
    done = shardwright.convert(write("boxes", {"boundingBoxAnnotations": [box]}, {}), out)
    assert done.splits == {"train": 1, "val": 1}
    assert stored_boxes(out, SIZE) == [("cat", 20, 0, 40, 20)]
    cat, dog = ({"displayName": name} for name in ("cat", "dog"))
    one = write("one", {"classificationAnnotation": dog}, {"classificationAnnotation": cat})
    many = write(
        "many", {"classificationAnnotations": [cat, dog]}, {"classificationAnnotations": [dog]}
    )
    for source, labels in ((one.parent, [[1], [0]]), (many, [[0, 1], [1]])):
        shardwright.convert(source, target := tmp_path / f"out-{source.name}")
        assert [record["label"] for record in examples(shards(target))] == labels


def test_cvat_s_groups_are_one_object(tmp_path, out):
    part = '<polygon label="cat" points="{}" group_id="{}" occluded="{}"/>'
    parts = [("0,0;8,0;8,8", 1, 1), ("20,20;30,20;30,30", 1, 0), ("40,0;50,0;50,9", 0, 0)]
    shapes = "".join(part.format(*one) for one in parts)
    put(tmp_path / "in/images/a.jpg", encoded(photo(0, SIZE)))
    put(
        tmp_path / "in/annotations.xml",
        f'<annotations><image name="a.jpg">{shapes}</image></annotations>',
    )
    shardwright.convert(tmp_path / "in", out, "instances")
    assert stored_boxes(out, SIZE) == [("cat", 0, 0, 30, 30), ("cat", 40, 0, 50, 9)]
    (record,) = shardwright.open(out).records()
    assert record["image/object/mask"][0, [1, 21], [6, 28]].all()
    assert (
        record["image/object/occluded"].tolist() == record["image/object/group"].tolist() == [1, 0]
    )


@pytest.mark.parametrize("has_tracks", [False, True])
def test_the_frames_of_cvat_s_video_tasks(tmp_path, out, has_tracks):
    box = '<box label="cat" frame="{0}" outside="{1}" xtl="{0}" ytl="0" xbr="20" ybr="10"/>'
    for number in range(4):
        put(tmp_path / f"in/images/frame_{number:06d}.PNG", encoded(photo(number, SIZE), "PNG"))
    if has_tracks:
        shapes = "".join(box.format(n, int(n == 2)) for n in range(3)).replace(' label="cat"', "")
        held = f'<track id="0" label="cat">{shapes}</track>'
    else:
        held = "".join(
            f'<image name="frame_{n:06d}">{box.format(n, 0) * (n < 2)}</image>' for n in range(4)
        )
    put(tmp_path / "in/annotations.xml", f"<annotations>{held}</annotations>")
    shardwright.convert(tmp_path / "in", out, no_shuffle=True)
    lefts = [one["image/object/bbox/xmin"] for one in examples(shards(out))]
    assert lefts == [[0], [pytest.approx(1 / 80)], [], []] and meta(out)["vocabulary"] == {"cat": 1}


def test_a_task_does_not_take_another_s_image(tmp_path, out):
    paths = [
        "local-files/?d=x/cat/1.jpg",
        "local-files/?d=x/dog/1.jpg",
        "upload/1/abcdef12-my_emu_1.jpg",
    ]
    tasks = [
        {"annotations": [work(result("choices", [name]))], "data": {"image": f"/data/{path}"}}
        for name, path in zip(("cat", "dog", "emu"), paths, strict=True)
    ]
    for number, name in enumerate(["cat/1.jpg", "my emu (1).jpg"]):
        put(tmp_path / "in" / name, encoded(photo(number)))
    shardwright.convert(put(tmp_path / "in/export.json", json.dumps(tasks)), out, max_rejected=1)
    assert [*meta(out)["splits"]["train"]["labels"]] == ["cat", "emu"]
    assert [line["reason"] for line in notes(out)] == ["missing_file"]


def test_cvat_s_tags_are_labels(tmp_path, out):
    names = ["cat", "dog"]
    for number, name in enumerate(names):
        put(tmp_path / f"in/images/{name}.jpg", encoded(photo(number)))
    held = "".join(f'<image name="{name}.jpg"><tag label="{name}"/></image>' for name in names)
    put(tmp_path / "in/annotations.xml", f"<annotations>{held}</annotations>")
    shardwright.convert(tmp_path / "in", out, no_shuffle=True)
    assert [one["label"] for one in examples(shards(out))] == [[0], [1]]
