"""A trained head on disk: safetensors, with a format version and the identity of the model that it reads."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from vision_decode.errors import InvalidRequest
from vision_decode.models.smolvlm.head import HeadShape, RegionHead

FORMAT = "vision-decode/region-head"
VERSION = 1
FILE_NAME = "region_head.safetensors"
PACKAGED = Path(__file__).with_name(FILE_NAME)


@dataclass(frozen=True)
class TrainedHead:
    head: RegionHead
    base_model: str  # Backbone.identity
    threshold: float


def save_head(trained: TrainedHead, file: Path) -> None:
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "base_model": trained.base_model,
        "threshold": str(trained.threshold),
        "shape": json.dumps(dataclasses.asdict(trained.head.shape)),
    }
    state = trained.head.state_dict()
    tensors = {name: (value.half() if value.numel() > 10_000 else value).contiguous() for name, value in state.items()}
    partial = file.with_name(file.name + ".partial")
    partial.write_bytes(save(tensors, metadata))
    partial.replace(file)


def load_head(file: Path) -> TrainedHead:
    try:
        with safe_open(file, "pt") as stored:
            metadata = stored.metadata() or {}
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise InvalidRequest(f"cannot read the region head {file}: {error}") from None
    if metadata.get("format") != FORMAT:
        raise InvalidRequest(f"{file} is not a region head; `vision-decode train` makes one")
    if metadata.get("version") != str(VERSION):
        raise InvalidRequest(f"{file} has head format {metadata.get('version')}; upgrade vision-decode to read it")
    try:
        shape = json.loads(metadata["shape"])
        head = RegionHead(HeadShape(**{**shape, "names": tuple(shape["names"])}))
        head.load_state_dict(tensors)
        return TrainedHead(head.eval().requires_grad_(False), metadata["base_model"], float(metadata["threshold"]))
    except (KeyError, ValueError, TypeError, RuntimeError):
        raise InvalidRequest(f"the region head {file} is damaged: its tensors do not match its description") from None
