import csv
import datetime
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from shardwright.dataset.metadata import to_json

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "shardwright"]


class Result(NamedTuple):
    status: int
    out: str
    err: str


def run(*command, cwd=None, timeout=240, **environment):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, cwd=cwd, timeout=timeout,
        env=os.environ | environment, check=False,
    )  # fmt: skip
    return Result(done.returncode, done.stdout, done.stderr)


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.status == 0, result.out[-2000:] + result.err[-4000:]
    return result.out


def photo(seed, size=(64, 48)):
    """A smooth picture that differs for each seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def encoded(image, kind="JPEG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_csv(path, rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return put(path, text.getvalue())


def make_pets(folder, count=12, size=(64, 48)):
    """A manifest `path,label` of cats, dogs and emus in turn."""
    rows = [(f"img/{n:03d}.jpg", ("cat", "dog", "emu")[n % 3]) for n in range(count)]
    for number, (path, _) in enumerate(rows):
        put(folder / path, encoded(photo(number, size)))
    return write_csv(folder / "pets.csv", [("path", "label"), *rows])


def files(folder):
    """The visible files of a dataset."""
    found = {p.relative_to(folder).as_posix(): p for p in sorted(folder.rglob("*")) if p.is_file()}
    return {name: path.read_bytes() for name, path in found.items() if not name.startswith(".")}


def files_but_the_index(folder):
    """The files as they would be without `records.index`, as the pinned hashes have them."""
    found, described = files(folder), meta(folder)
    assert found["dataset.json"] == to_json(described)
    del found["records.index"]
    described["files"].remove("records.index")
    return found | {"dataset.json": to_json(described)}


def shards(folder):
    return sorted(folder.rglob("*.tfrec*"))


def meta(folder):
    return json.loads((folder / "dataset.json").read_text())


def notes(folder, kind="rejected"):
    with open(folder / f"{kind}.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def examples(paths, compression=""):
    """Every record as TensorFlow's own reader and Example class see it."""
    import tensorflow as tf

    found = []
    for record in tf.data.TFRecordDataset(list(map(str, paths)), compression).as_numpy_iterator():
        held = tf.train.Example.FromString(record).features.feature
        found.append({key: list(getattr(f, f.WhichOneof("kind")).value) for key, f in held.items()})
    return found


def rewrite(path, change):
    """Rewrites a shard with TensorFlow, after `change` has had the list of its Examples."""
    import tensorflow as tf

    records = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    parsed = [tf.train.Example.FromString(record) for record in records]
    change(parsed)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for example in parsed:
            writer.write(example.SerializeToString())


def psnr(one, other):
    error = np.mean((np.asarray(one, float) - np.asarray(other, float)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-6))


class Bucket:
    def __init__(self, name, host):
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import storage

        client = storage.Client(
            "test", AnonymousCredentials(), client_options={"api_endpoint": host}
        )
        bucket = client.bucket(name)
        bucket.soft_delete_policy.retention_duration_seconds = 0  # The emulator slows down with it.
        self._bucket, self.url = client.create_bucket(bucket), f"gs://{name}"

    def put(self, name, content):
        self._bucket.blob(name).upload_from_string(content)
        return f"{self.url}/{name}"

    def upload(self, folder, prefix):
        for name, content in files(folder).items():
            self.put(f"{prefix}/{name}", content)
        return f"{self.url}/{prefix}"

    def get(self, url):
        return self._bucket.blob(url.removeprefix(f"{self.url}/")).download_as_bytes()

    def files(self, prefix):
        blobs = {b.name[len(prefix) + 1 :]: b for b in self._bucket.list_blobs(prefix=f"{prefix}/")}
        return {n: blob.download_as_bytes() for n, blob in blobs.items() if not n.startswith(".")}


def dataflow_flags(bucket):
    return [
        "--runner", "DataflowRunner", "--project", "my-project", "--region", "europe-west4",
        "--temp_location", f"{bucket.url}/tmp", "--dataflow_endpoint", "https://dataflow.test",
    ]  # fmt: skip


def staged(bucket, job):
    options = job["environment"]["sdkPipelineOptions"]["options"]
    (pool,) = job["environment"]["workerPools"]
    (wheel,) = (p for p in pool["packages"] if p["name"].endswith(".whl"))
    location = "gs://" + wheel["location"].removeprefix("storage.googleapis.com/")
    return bucket.get(options["pipelineUrl"]), wheel["name"], bucket.get(location)


def replay(bucket, job, folder, seed=None, python=sys.executable, **image):
    """Runs a submitted job's graph on workers that have nothing of this process's environment.

    They are told only where the stand-ins for Google's and Amazon's services are, and `image`.
    """
    graph = put(folder / "pipeline.pb", staged(bucket, job)[0])
    stand_ins = ("STORAGE_EMULATOR_HOST", "API_ENDPOINT_OVERRIDE", "GCE_METADATA_", "AWS_EC2_")
    environment = {name: os.environ[name] for name in os.environ if name.startswith(stand_ins)}
    command = [python, "-P", ROOT / "tests/replay.py", graph, *([] if seed is None else [seed])]
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, cwd=folder, timeout=600,
        env=environment | image, check=False,
    )  # fmt: skip
    return Result(done.returncode, done.stdout, done.stderr)


def certificate(host):
    """Returns a self-signed certificate and its key, both as PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={host}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    secret = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem.Encoding.PEM), secret
