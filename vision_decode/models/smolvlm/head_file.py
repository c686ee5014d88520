"""A trained head on disk: safetensors, with a format version and the identities of the models that it reads."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from vision_decode.errors import InvalidRequest
from vision_decode.models.smolvlm.arbiter import Arbiter
from vision_decode.models.smolvlm.contours import ContourTower
from vision_decode.models.smolvlm.head import HeadShape, RegionHead
from vision_decode.models.smolvlm.scout import Scout

FORMAT = "vision-decode/region-head"
VERSION = 3  # 2 has no scout, and 1 no contour tower either
FILE_NAME = "region_head.safetensors"
PACKAGED = Path(__file__).with_name(FILE_NAME)
_ARBITER = "arbiter."


@dataclass(frozen=True)
class TrainedHead:
    head: RegionHead
    base_model: str  # Backbone.identity
    threshold: float
    contour_model: str = ""  # ContourTower.identity
    arbiter: Arbiter | None = None
    scout_model: str = ""  # Scout.identity
    identity: str = ""  # set by `find_head`


def save_head(trained: TrainedHead, file: Path) -> None:
    metadata = {
        "format": FORMAT,
        "version": str(VERSION if trained.arbiter else 2 if trained.head.shape.contour_width else 1),
        "base_model": trained.base_model,
        "contour_model": trained.contour_model,
        "scout_model": trained.scout_model,
        "threshold": str(trained.threshold),
        "shape": json.dumps(dataclasses.asdict(trained.head.shape)),
    }
    state = trained.head.state_dict() | (trained.arbiter.state_dict(prefix=_ARBITER) if trained.arbiter else {})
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
    if metadata.get("version") not in [str(version) for version in range(1, VERSION + 1)]:
        raise InvalidRequest(f"{file} has head format {metadata.get('version')}; upgrade vision-decode to read it")
    try:
        shape = json.loads(metadata["shape"])
        head = RegionHead(HeadShape(**{**shape, "names": tuple(shape["names"])}))
        arbiter = None
        if int(metadata["version"]) >= 3:
            own = {name.removeprefix(_ARBITER): tensors.pop(name) for name in [*tensors] if name.startswith(_ARBITER)}
            arbiter = Arbiter(len(head.shape.names), own["corrections"].shape[1] - 1).requires_grad_(False)
            arbiter.load_state_dict(own)
        head.load_state_dict(tensors)
        head.eval().requires_grad_(False)
        contour_model, scout_model = (metadata.get(key, "") for key in ("contour_model", "scout_model"))
        return TrainedHead(
            head, metadata["base_model"], float(metadata["threshold"]), contour_model, arbiter, scout_model
        )
    except (KeyError, ValueError, TypeError, IndexError, RuntimeError):
        raise InvalidRequest(f"the region head {file} is damaged: its tensors do not match its description") from None


def find_head(source: str | Path, given: Path | None, base_model: str) -> TrainedHead | None:
    """The head given, else the one in the model's folder, else the packaged one if it reads this model."""
    own = given or (source / FILE_NAME if isinstance(source, Path) and (source / FILE_NAME).exists() else None)
    trained = load_head(own or PACKAGED)
    if own and trained.base_model != base_model:
        raise InvalidRequest(f"the region head {own} was trained on other weights than those of {source}")
    identity = "sha256:" + hashlib.sha256(own.read_bytes()).hexdigest() if own else "packaged"
    return dataclasses.replace(trained, identity=identity) if trained.base_model == base_model else None


def check_companions(trained: TrainedHead, contours: ContourTower | None, scout: Scout | None) -> None:
    for family, read, learned_on, found in (
        ("DINOv2", trained.head.shape.contour_width, trained.contour_model, contours),
        ("OWL-ViT", trained.arbiter, trained.scout_model, scout),
    ):
        if read and found and learned_on != found.identity:
            raise InvalidRequest(
                f"the region head was trained on other {family} weights than those found for this model"
            )
