"""A record holds the picture of its own row, whatever stands in for that picture on the way."""

import email.utils
import gzip
import io
import json
import os
import re
import shutil
import time
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import encoded, files, photo, put, write_csv
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from servers import Mock

import shardwright
from shardwright.transforms import plan

PICTURES = [encoded(photo(n)) for n in range(40)]
NUMBERS = {np.asarray(Image.open(io.BytesIO(data))).tobytes(): n for n, data in enumerate(PICTURES)}
AMAZON = (
    "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=c&X-Amz-Date={0}&X-Amz-Expires=60"
    "&X-Amz-SignedHeaders=host&X-Amz-Signature=s{0}"
)


class Shop(Mock):
    """Serves the picture whose number follows `pic` anywhere in the request."""

    def __init__(self):
        self.asked, self.dead, self.before, self.after = [], set(), lambda _: b"", lambda _: b""
        super().__init__()

    def answer(self, request):
        import base64

        login = base64.b64decode(request.headers.get("Authorization", "")[6:]).decode()
        number = int(re.search(r"pic(\d+)", request.path + login)[1])
        self.asked.append(request.path)
        if number in self.dead:
            return 404, {}, b""
        request.wfile.write(self.before(number) + whole_answer(number) + self.after(number))
        return None


def whole_answer(number):
    data = PICTURES[number]
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(data) + data


@pytest.fixture
def shop():
    server = Shop()
    yield server
    server.close()


def pictures(folder, key="image", id_key="id"):
    """Returns each record's id with the number of the picture that it holds."""
    records = shardwright.open(folder).records()
    return sorted((one[id_key].decode(), NUMBERS[one[key].tobytes()]) for one in records)


def numbered(count):
    return sorted((str(n), n) for n in range(count))


def convert(source, out, **options):
    return shardwright.convert(source, out, allow_private_hosts=True, **options)


LINKS = [
    *(
        f"HOST/img?{name}=pic{{}}"
        for name in ["sku", "file_token", "sig", "se", "policy", "key", "X-Amz-Meta"]
    ),
    "HOST/img?Expires=1&Signature=pic{}",
    "HOST/img;jsessionid=pic{}",
    "HOST/img?sku=pic{}&" + AMAZON.format(1),
    "HOST/img?a-long-bare-token-of-pic{}",
    "me:pic{}@HOST/img",
]


@pytest.mark.parametrize("link", LINKS)
def test_links_that_differ_only_in_a_parameter(shop, tmp_path, out, link):
    url = "http://" + link.replace("HOST", f"127.0.0.1:{shop.port}")
    for count in (6, 7):
        rows = [(n, url.format(n), "ab"[n % 2]) for n in range(count)]
        convert(write_csv(tmp_path / "a.csv", [("id", "url", "label"), *rows]), out)
    assert pictures(out) == numbered(7) and len(shop.asked) == 7
    source = write_csv(tmp_path / "b.csv", [["url"], *([row[1]] for row in rows)])
    convert(source, tmp_path / "without ids")
    names, held = zip(*pictures(tmp_path / "without ids"), strict=True)
    assert len(set(names)) == 7 and sorted(held) == list(range(7))


def test_such_links_are_no_copies_and_keep_their_own_boxes(shop, tmp_path, out):
    rows = [(n, f"{shop.url}/img?sku=pic{n}", "a", n, 0, 20, 20) for n in range(6)]
    header = ("id", "url", "label", "xmin", "ymin", "xmax", "ymax")
    source = write_csv(tmp_path / "a.csv", [header, *rows])
    convert(source, out, recipe="default", duplicates="drop")
    assert pictures(out) == numbered(6)
    convert(source, tmp_path / "boxes", recipe="detection", image="url")
    records = list(shardwright.open(tmp_path / "boxes").records())
    found = {NUMBERS[r["image/encoded"].tobytes()]: r["image/object/bbox/xmin"] for r in records}
    assert {n: (xmin * 64).round().tolist() for n, xmin in found.items()} == {
        n: [n] for n in range(6)
    }


_PARTS = st.lists(st.sampled_from(["sku", "sig", "token", "a", "=", "&", "1", "x" * 16, ";", "/"]))


@given(_PARTS, _PARTS)
def test_two_queries_never_give_one_id(one, other):
    from shardwright.web import urls

    first, second = (f"http://host/img?{''.join(parts)}" for parts in (one, other))
    assert (urls.shown(first) == urls.shown(second)) == (first == second)
    assert urls.identity(first) == first and urls.shown(urls.shown(first)) == urls.shown(first)


@pytest.mark.parametrize(
    "signature",
    [
        AMAZON,
        AMAZON.replace("Amz", "Goog"),
        "GoogleAccessId=a&Expires={0}&Signature=s{0}",
        "Policy=p{0}&Signature=s{0}&Key-Pair-Id=k",
        "sv=2022-11-02&sr=b&sp=r&se={0}&sig=s{0}",
    ],
)
def test_a_link_that_is_signed_anew_is_the_same_picture(shop, tmp_path, out, signature):
    for day in (1, 2):
        rows = [[f"{shop.url}/pic{n}?{signature.format(day)}&v=3"] for n in range(3)]
        convert(write_csv(tmp_path / "a.csv", [["url"], *rows]), out)
    assert pictures(out) == [(f"{shop.url}/pic{n}?v=3", n) for n in range(3)]
    assert len(shop.asked) == 3


def test_a_renewed_token_is_fetched_again_and_keeps_its_split(shop, tmp_path, out):
    for token in ("old", "new"):
        rows = [[f"{shop.url}/pic{n}?token={token}"] for n in range(12)]
        source = write_csv(tmp_path / "a.csv", [["url"], *rows])
        changes = convert(source, out, split="train=0.5,val=0.5", base=out).changes
    assert (changes.added, changes.moved, len(shop.asked)) == (0, 0, 24)


@pytest.mark.parametrize(("suffix", "has_base"), [(".jpg", False), ("", True)])
def test_links_with_a_new_expiry_stay_in_their_splits(shop, tmp_path, out, suffix, has_base):
    def convert_on(day, **options):
        rows = [[f"{shop.url}/pic{n}{suffix}?expires={day}&token=t{day}"] for n in range(20)]
        source = write_csv(tmp_path / "a.csv", [["url"], *rows])
        base = out if has_base else None
        return convert(source, out, split="train=0.5,val=0.5", base=base, max_rejected=1, **options)

    convert_on(1)
    changes, shop.dead = convert_on(2).changes, {3}
    assert (changes.added, changes.moved) == (0, 0)
    with pytest.raises(shardwright.DataError, match="could not be fetched"):
        convert_on(3)
    assert convert_on(4, exclude=put(tmp_path / "x.txt", f"{shop.url}/pic3{suffix}")).filtered == 1


def test_the_same_rows_under_another_site(shop, tmp_path, out):
    source = write_csv(tmp_path / "a.csv", [("id", "path"), (0, "a.jpg")])
    for number in (1, 2):
        convert(source, out, image_root=f"{shop.url}/pic{number}", overwrite=True)
        assert pictures(out) == [("0", number)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n", b""),
        (b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n", b""),
        (b"", whole_answer(39)),
    ],
    ids=["early hints", "several", "an answer too many"],
)
def test_an_answer_belongs_to_its_own_request(shop, tmp_path, out, before, after, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_HOST_CONNECTIONS", "2")
    shop.before, shop.after = (lambda n: before * (n % 3 == 0)), (lambda n: after * (n % 3 == 0))
    rows = [(n, f"{shop.url}/pic{n}") for n in range(30)]
    convert(write_csv(tmp_path / "a.csv", [("id", "url"), *rows]), out, max_rejected="100%")
    assert pictures(out) == numbered(30)


def test_what_arrives_on_an_idle_connection_is_no_answer():
    from shardwright.web import fetch

    def answer(request):
        request.wfile.write(whole_answer(int(request.path[1:])))
        time.sleep(0.1)
        request.wfile.write(whole_answer(39))

    (server := Mock()).answer = answer
    for number in range(2):
        data = fetch.download(f"{server.url}/{number}", 1 << 20, allow_private=True)
        assert data == PICTURES[number]
        time.sleep(0.4)
    server.close()


def test_what_http_allows():
    from shardwright.web import fetch

    def answer(request):
        if hops := re.fullmatch(r"/hops/([1-9])", request.path):
            return 302, {"Location": f"/hops/{int(hops[1]) - 1}"}, b""
        return answers[request.path]

    data, raw = PICTURES[0], zlib.compressobj(wbits=-15)
    members = gzip.compress(data[:99]) + gzip.compress(data[99:])
    answers = {
        "/x-gzip": (200, {"Content-Encoding": "x-gzip"}, gzip.compress(data)),
        "/members": (200, {"Content-Encoding": "gzip"}, members),
        "/zlib": (200, {"Content-Encoding": "deflate"}, zlib.compress(data)),
        "/raw": (200, {"Content-Encoding": "deflate"}, raw.compress(data) + raw.flush()),
        "/proxied": (203, {}, data),
        "/hops/0": (200, {}, data),
        "/a%20b/100%25.jpg": (200, {}, data),
    }
    (server := Mock()).answer = answer
    for path in [*list(answers)[:5], "/hops/8", "/a%20b/100%.jpg"]:
        assert fetch.download(server.url + path, 1 << 20, allow_private=True) == data, path
    server.close()


def test_a_date_to_retry_after_is_in_gmt(monkeypatch):
    from shardwright.web import fetch

    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        soon = time.time() + 100
        dates = (time.asctime(time.gmtime(soon)), email.utils.formatdate(soon, usegmt=True))
        waits = [fetch._retry_after(date) for date in dates]
    time.tzset()
    assert waits == pytest.approx([100, 100], abs=20)


def as_parquet(path, numbers):
    table = pa.table({"id": [*map(str, numbers)], "image": [PICTURES[n] for n in numbers]})
    pq.write_table(table, f"{path}.new")
    os.replace(f"{path}.new", path)
    return path


def as_zip(path, numbers):
    with zipfile.ZipFile(f"{path}.new", "w") as archive:
        lines = (f"{number},{at}.jpg\n" for at, number in enumerate(numbers))
        archive.writestr("train.csv", "id,path\n" + "".join(lines))
        for at, number in enumerate(numbers):
            archive.writestr(f"{at}.jpg", PICTURES[number])
    os.replace(f"{path}.new", path)
    return path


def as_manifest(path, numbers):
    for at, number in enumerate(numbers):
        put(path.with_name(f"{at}.jpg"), PICTURES[number])
    return write_csv(path, [("id", "path"), *((n, f"{at}.jpg") for at, n in enumerate(numbers))])


@pytest.mark.parametrize(
    ("name", "make"), [("a.parquet", as_parquet), ("a.zip", as_zip), ("a.csv", as_manifest)]
)
def test_a_source_that_changes_stops_the_job(tmp_path, out, name, make, monkeypatch):
    def claim_and_replace(*arguments):
        claim(*arguments)
        make(source, [9, *range(6)])

    source, claim = make(tmp_path / name, range(6)), plan.claim_output
    with monkeypatch.context() as patch:
        patch.setattr(plan, "claim_output", claim_and_replace)
        with pytest.raises(shardwright.ShardwrightError, match=f"{name} changed while"):
            shardwright.convert(source, out)
    assert not (out / "dataset.json").exists()
    shardwright.convert(source, out)
    assert pictures(out) == [*numbered(6), ("9", 9)]


@pytest.mark.parametrize("has_working_folder", [True, False])
def test_a_dead_link_is_not_given_up_wherever_its_row_stands(
    shop, tmp_path, out, has_working_folder
):
    put(tmp_path / "a.jpg", PICTURES[0])
    rows = [*((n, "a.jpg") for n in range(250)), ("web", f"{shop.url}/pic1")]
    source = write_csv(tmp_path / "a.csv", [("id", "path"), *rows])
    convert(source, out)
    before, shop.dead = files(out), {1}
    if not has_working_folder:
        shutil.rmtree(out / ".shardwright")
    with pytest.raises(shardwright.DataError, match="holds web, which could not be fetched"):
        convert(source, out, fresh=True, base=out)
    assert files(out) == before


STEP = """
import pathlib
import numpy as np

def paint(pixels, row):
    level = pathlib.Path({table!r}).read_text()
    if level == "fails" and row["id"] == "img/011.jpg":
        raise OSError("The disk is gone.")
    return np.full_like(pixels, 7 if level == "fails" else int(level))
"""


def test_what_a_transform_reads_may_have_changed(pets, tmp_path, out, cli):
    def run(level, *flags):
        put(table, level)
        options = ["--transform", f"{step}:paint", "--encoding", "png", "--shards", "4", "--json"]
        result = cli("convert", pets, out, "--no-shuffle", "--workers", "1", *options, *flags)
        records = shardwright.open(out).records()
        return result, [int(record["image"].max()) for record in records]

    table = tmp_path / "level.txt"
    step = put(tmp_path / "steps.py", STEP.format(table=str(table)))
    assert run("1")[1] == [1] * 12 and run("2")[1] == [2] * 12
    assert run("3", "--reuse-transformed")[1] == [2] * 12
    failed, levels = run("fails")
    assert failed.status == 1 and levels == [2] * 12
    finished = len(list(out.glob(".shardwright/runs/*/*.staged")))
    resumed, levels = run("7")
    assert levels == [7] * 12 and json.loads(resumed.out)["reused_shards"] == finished > 0


@pytest.mark.parametrize("module", ["steps", "tables"])
def test_so_may_what_it_reads_when_it_is_imported(pets, tmp_path, out, module):
    reading = f"LEVEL = int(open({str(tmp_path / 'level.txt')!r}).read())\n"
    put(tmp_path / "tables.py", reading)
    start = reading if module == "steps" else "from tables import LEVEL\n"
    step = put(tmp_path / "steps.py", f"{start}def paint(pixels):\n    return pixels * 0 + LEVEL")
    for level in (10, 200):
        put(tmp_path / "level.txt", str(level))
        shardwright.convert(pets, out, transform=f"{step}:paint", encoding="png")
        assert {int(one["image"].max()) for one in shardwright.open(out).records()} == {level}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_an_orientation_in_xmp_alone_turns_nothing(tmp_path, out, kind):
    import cv2
    from PIL.PngImagePlugin import PngInfo

    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    (text := PngInfo()).add_itxt("XML:com.adobe.xmp", xmp.decode())
    path = put(tmp_path / f"in/a/1.{kind}", encoded(photo(0), kind, xmp=xmp, pnginfo=text))
    shardwright.convert(tmp_path / "in", out, encoding="png")
    (record,) = shardwright.open(out).records()
    assert record["image"].shape == cv2.imread(str(path)).shape == (48, 64, 3)


@pytest.mark.parametrize("option", ["exclude", "max_per_label"])
def test_rows_left_out_of_a_tiled_dataset_are_not_missing(pets, tmp_path, out, option):
    value = put(tmp_path / "drop.txt", "img/001.jpg\n") if option == "exclude" else 2
    assert shardwright.convert(pets, out, tile=32, **{option: value}).filtered
    assert shardwright.validate(out, against_sources=True).ok
    put(pets, pets.read_text() + "img/001.jpg,cat\n")
    report = shardwright.validate(out, against_sources=True)
    assert {problem.kind for problem in report.problems} == {"missing_row"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"format": "parquet", "folds": 3, "name": "kaggle"}, {"fold0", "fold1", "fold2"}),
        ({"format": "parquet", "name": "{split}_{shard}", "split": "train=.5,holdout=.5"},
         {"train", "holdout"}),
        ({"format": "parquet", "split": "train=.5,test-dev=.5"}, {"train", "test_dev"}),
        ({"format": "webdataset", "split": "all=.5,test-dev=.5"}, {"all_", "test_dev"}),
    ],
)  # fmt: skip
def test_hugging_face_finds_every_split(pets, tmp_path, out, options, expected):
    import datasets

    summary = shardwright.convert(pets, out, **options)
    loaded = datasets.load_dataset(str(out), cache_dir=str(tmp_path / "cache"))
    assert set(loaded) == expected and shardwright.validate(out).ok
    assert sorted(map(len, loaded.values())) == sorted(summary.splits.values())
