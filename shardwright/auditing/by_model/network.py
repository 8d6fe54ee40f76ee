"""Finds a pretrained vision model, and embeds pictures with it through `transformers`."""

import functools
import hashlib
import importlib.util
import json
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardwright.errors import StorageError, Unavailable, UsageError, brief
from shardwright.runtime.dtypes import Array

DEFAULT = "facebook/dinov2-small"
PACKAGES = ("torch>=2.4", "transformers>=5")
# No other file is fetched. Pickled weights and a model's own Python could run code.
_WEIGHTS = "model*.safetensors"
_FILES = ["config.json", "preprocessor_config.json", _WEIGHTS, "model.safetensors.index.json"]
# DINOv2 takes any size. At 11 patches a side it is twice as quick as at its usual 16.
_SIDE_OF_DINOV2, _USUAL_SIDE = 154, 224
_one_at_a_time = threading.Lock()  # The network uses all cores, or the whole GPU, by itself.


class Model(NamedTuple):
    name: str
    folder: str
    """Where the launcher has its files. Other machines download the same `revision`."""
    revision: str
    """The commit on the hub, or a digest of a folder of the user's own."""
    side: int
    mean: list[float]
    deviation: list[float]

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_dir()


def find(name: str) -> Model:
    """Returns the model of a folder, or of a name on the Hugging Face hub, which it downloads."""
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise UsageError("--model needs PyTorch and transformers: pip install torch transformers")
    is_local = Path(name).is_dir()
    folder = Path(name).absolute() if is_local else _from_the_hub(name)
    _require_files(name, [path.name for path in folder.iterdir()])
    try:
        config, pictures = (json.loads((folder / file).read_bytes()) for file in _FILES[:2])
        mean, deviation = pictures["image_mean"], pictures["image_std"]
    except (ValueError, KeyError):
        raise UsageError(f"--model {name} is not a vision model. Try --model {DEFAULT}.") from None
    side = config.get("vision_config", config).get("image_size")
    if config.get("model_type", "").startswith("dinov2"):
        side = _SIDE_OF_DINOV2
    revision = _digest_of(folder) if is_local else folder.name
    side = side if isinstance(side, int) else _USUAL_SIDE
    return Model(name, str(folder), revision, side, mean, deviation)


def _require_files(name: str, files: list[str]) -> None:
    has_weights = any(Path(file).match(_WEIGHTS) for file in files)
    if not (has_weights and {*_FILES[:2]} <= {*files}):
        raise UsageError(
            f"--model {name} needs config.json, preprocessor_config.json and weights as "
            f"safetensors, as a vision model of transformers has. Try --model {DEFAULT}."
        )


def _from_the_hub(name: str) -> Path:
    import huggingface_hub as hub

    held = [hub.try_to_load_from_cache(name, file) for file in (*_FILES[:2], "model.safetensors")]
    if all(isinstance(path, str) for path in held):  # So a second audit needs no network.
        return Path(str(held[0])).parent
    try:
        files = hub.snapshot_download(name, allow_patterns=_FILES, dry_run=True)
        _require_files(name, [file.filename for file in files])
        if size := sum(file.file_size or 0 for file in files if file.will_download):
            print(f"Downloading the model {name}: {size / 1e6:,.0f} MB.", file=sys.stderr)
        return Path(hub.snapshot_download(name, allow_patterns=_FILES))
    except UsageError:
        raise
    except Exception as error:  # The hub's client raises those of its HTTP library too.
        status = getattr(getattr(error, "response", None), "status_code", 0)
        is_refused = isinstance(error, hub.errors.HFValidationError) or status in (401, 403, 404)
        raise (StorageError if is_refused else Unavailable)(
            f"--model {name} is not a folder, and cannot be downloaded from the Hugging Face hub "
            f"({_first_line(error)}). Check the name, or give a model's folder."
        ) from None


def _first_line(error: Exception) -> str:
    return brief(str(error).strip().partition("\n")[0], 200)


def _digest_of(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]


def embed(model: Model, pictures: Array) -> Array:
    """Returns a vector for each of some RGB pictures of `model.side` pixels a side."""
    import torch

    with _one_at_a_time, torch.inference_mode():
        network = _load(model.name, model.folder, model.revision)
        values = torch.from_numpy(pictures).to(network.device) / 255
        mean, deviation = (values.new_tensor(one) for one in (model.mean, model.deviation))
        states = network(pixel_values=((values - mean) / deviation).permute(0, 3, 1, 2))
        return np.asarray(_pooled(network, states.last_hidden_state).cpu())


def _pooled(network: Any, states: Any) -> Any:
    """A network's own pooler is not used, since a classifier's file holds no weights for it."""
    if states.ndim == 4:
        return states.mean((2, 3))
    names = (name for name, _ in network.named_parameters())
    has_class_token = any(name.endswith(("cls_token", "class_embedding")) for name in names)
    return states[:, 0] if has_class_token else states.mean(1)


@functools.lru_cache(1)
def _load(name: str, folder: str, revision: str) -> Any:
    import torch
    import transformers

    logging: Any = transformers.logging
    logging.set_verbosity_error()  # It would list a classifier's weights that we do not use.
    logging.disable_progress_bar()
    try:
        network = transformers.AutoModel.from_pretrained(
            folder if Path(folder).is_dir() else name,
            revision=revision,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
        )
    except Exception as error:  # A damaged file raises what its own library chooses.
        raise UsageError(
            f"transformers cannot load --model {name} by itself, and no code that comes with a "
            f"model is run ({_first_line(error)}). Try {DEFAULT}."
        ) from None
    network = getattr(network, "vision_model", network)  # CLIP has a network for text too.
    return network.to("cuda" if torch.cuda.is_available() else "cpu").eval()
