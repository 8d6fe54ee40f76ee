import bz2
import collections
import gc
import json
import os
import shutil
import tempfile
import uuid
from pathlib import Path

import dataflow_api
import pytest
from hypothesis import HealthCheck, settings
from servers import Emulator, Mock, Proxy

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Google's clients look for a metadata server. They find this one, on loopback, which has nothing.
_no_metadata = Mock()
for _name in ("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"):
    os.environ[_name] = f"127.0.0.1:{_no_metadata.port}"
for _name in ("GOOGLE_APPLICATION_CREDENTIALS", "STORAGE_EMULATOR_HOST"):
    os.environ.pop(_name, None)
os.environ["API_ENDPOINT_OVERRIDE"] = _no_metadata.url  # Cloud Storage, where no test sets one.
for _name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[_name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": _no_metadata.url,
    "AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}  # fmt: skip
os.environ |= {"CLOUDSDK_CONFIG": os.devnull, "TF_CPP_MIN_LOG_LEVEL": "3", "SE_OFFLINE": "true"}
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # Idle threads spin.
dataflow_api.route_grpc_to_the_mock()
_state = tempfile.TemporaryDirectory()  # In place of the user's own state folder.
os.environ["XDG_STATE_HOME"] = _state.name
gc.set_threshold(100_000, 20, 100)  # With TensorFlow loaded, a full collection takes a second.


@pytest.fixture(scope="session")
def data():
    """Real files from elsewhere, which are not part of the project."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SHARDWRIGHT_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("the real test files are absent; set SHARDWRIGHT_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture
def in_this_process(monkeypatch):
    """For a test that patches the decoding, which a child process would not see."""
    from shardwright.runtime import processes

    monkeypatch.setattr(processes, "are_possible", lambda: False)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def pets(tmp_path):
    from helpers import make_pets

    return make_pets(tmp_path / "pets")


@pytest.fixture(scope="session")
def emulator():
    server = Emulator()
    yield server
    server.close()


def _as_a_machine_in_the_cloud(request):
    """Beam looks for credentials even with an emulator, and for 20 seconds if it finds none."""
    if not request.headers.get("Metadata-Flavor"):
        return 404, {}, b""
    account = {"email": "a@example.test", "scopes": [], "access_token": "t", "expires_in": 3600}
    if "service-accounts" in request.path:
        return 200, {"Content-Type": "application/json"}, json.dumps(account).encode()
    text = b"googleapis.com" if "universe" in request.path else b"my-project"
    return 200, {"Metadata-Flavor": "Google", "Content-Type": "text/plain"}, text


@pytest.fixture
def bucket(emulator, monkeypatch):
    from helpers import Bucket

    monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
    monkeypatch.setattr(_no_metadata, "answer", _as_a_machine_in_the_cloud)
    emulator.empty(keep_buckets=False)
    return Bucket(f"b{uuid.uuid4().hex[:12]}", emulator.url)


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and gives its status, output and errors."""
    from helpers import Result

    from shardwright.pipeline.cli import main

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session", autouse=True)
def _quick_stages():
    """The command's own short cut, which halves the time of a small job in this process."""
    from apache_beam.transforms import userstate

    from shardwright.transforms import beam_private

    beam_private.shorten_sampling(5)
    # Beam inspects every method of every step for state, which is a quarter of a small job's time.
    # The answer is the same for a class. Commands that tests start go without this.
    specs, inspect = {}, userstate.get_dofn_specs

    def once(step):
        return specs.get(type(step)) or specs.setdefault(type(step), inspect(step))

    userstate.get_dofn_specs = once
    # It packs each step with bzip2's largest blocks. The smallest are read the same way.
    bz2.compress = lambda data, compresslevel=9, pack=bz2.compress: pack(data, 1)


@pytest.fixture
def proxy(bucket, emulator, monkeypatch):
    server = Proxy(emulator.url)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
    monkeypatch.setenv("SHARDWRIGHT_STORAGE_TIMEOUT", "1")
    yield server
    server.close()


@pytest.fixture
def dataflow(bucket, tmp_path, monkeypatch):
    """A mock of Dataflow that replays each job. Its `seed` and `image` are those of `replay`."""
    from helpers import dataflow_flags, replay

    from shardwright.pipeline.runners import dataflow_service

    def execute(job):
        result = replay(bucket, job, tmp_path, service.seed, **service.image)
        service.events.update({} if result.status else json.loads(result.out)["events"])
        return result.err[-3000:] if result.status else None

    monkeypatch.setattr(dataflow_service, "_POLL_SECONDS", 0.01)
    service = dataflow_api.Dataflow(execute)
    service.seed, service.image, service.events = None, {}, collections.Counter()
    service.flags = dataflow_flags(bucket)
    yield service
    service.close()


@pytest.fixture
def replayed(dataflow):
    """Beam's flags for that mock."""
    return dataflow.flags


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver

    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    quiet = [
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
    ]
    for name in (
        "headless",
        *quiet,
        "host-resolver-rules=MAP * ~NOTFOUND",
        "window-size=1200,900",
        *["no-sandbox"] * (os.geteuid() == 0),
    ):
        options.add_argument(f"--{name}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened
