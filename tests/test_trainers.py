"""Each trainer runs its example in two processes on loopback, and sees every sample once."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT, make_pets, put, succeed, write_csv
from servers import free_port

import shardwright

# It notes the labels that reach the loss, which is past all that a trainer does to the data.
WATCHED = """
import atexit, json, os, runpy, sys, torch

seen = []
if "keras" in sys.argv[1]:
    import keras
    compute_loss = keras.Model.compute_loss

    def watched(self, x=None, y=None, *more, **options):
        if not keras.src.backend.common.symbolic_scope.in_symbolic_scope():
            seen.extend(y.tolist())
        return compute_loss(self, x, y, *more, **options)

    keras.Model.compute_loss = watched
else:
    cross_entropy = torch.nn.functional.cross_entropy
    torch.nn.functional.cross_entropy = lambda x, y: seen.extend(y.tolist()) or cross_entropy(x, y)
sys.argv = sys.argv[1:]
model = runpy.run_path(sys.argv[0], run_name="__main__")["model"]
weights = sum(float(one.detach().sum()) for one in model.parameters())
with open(f"seen-{os.environ['RANK']}.json", "w") as file:
    json.dump([seen, weights], file)
"""


def script_of(trainer):
    page = (ROOT / "docs/training.md").read_text()
    (script,) = re.findall(rf"^```python\n(# train_{trainer}\.py\n.*?)^```", page, re.M | re.S)
    return script


@pytest.mark.parametrize("trainer", ["lightning", "accelerate", "keras"])
def test_two_processes_see_each_sample_once_an_epoch(trainer, tmp_path):
    count, port = 67, free_port()
    rows = [(f"img/{number:03d}.jpg", number) for number in range(count)]
    shardwright.convert(
        write_csv(make_pets(tmp_path, count), [("path", "label"), *rows]), tmp_path / "out"
    )
    script = put(tmp_path / f"train_{trainer}.py", script_of(trainer))

    def train(rank):
        environment = {
            "RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2",
            "GROUP_RANK": "0", "TORCHELASTIC_RUN_ID": "test", "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port), "KERAS_BACKEND": "torch", "ACCELERATE_USE_CPU": "true",
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
            "CUDA_VISIBLE_DEVICES": "",
        }  # fmt: skip
        succeed(sys.executable, "-c", WATCHED, script, cwd=tmp_path, **environment)
        return json.loads((tmp_path / f"seen-{rank}.json").read_text())

    (first, weights), (second, other_weights) = ThreadPoolExecutor().map(train, range(2))
    assert (len(first), len(second)) == (68, 66) and weights == pytest.approx(other_weights)
    assert sorted(first[:34] + second[:33]) == sorted(first[34:] + second[33:]) == [*range(count)]
    assert first[:34] != first[34:]


@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_with_the_next_epochs_order(tmp_path, monkeypatch):
    import lightning
    import torch

    rows = [(f"img/{number:03d}.jpg", number) for number in range(40)]
    shardwright.convert(
        write_csv(make_pets(tmp_path, 40), [("path", "label"), *rows]), tmp_path / "out"
    )
    monkeypatch.chdir(tmp_path)
    exec(script_of("lightning"), scope := {})
    seen, loss = [], torch.nn.functional.cross_entropy
    monkeypatch.setattr(
        torch.nn.functional, "cross_entropy", lambda x, y: seen.extend(y.tolist()) or loss(x, y)
    )
    scope["train"].set_epoch(0)  # As in a new process.
    (saved,) = tmp_path.rglob("*.ckpt")
    lightning.Trainer(max_epochs=3, devices=1).fit(scope["Model"](), ckpt_path=saved)
    scope["train"].set_epoch(2)
    assert seen == [label for _, labels in scope["train"] for label in labels.tolist()]
