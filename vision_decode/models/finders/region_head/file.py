"""A trained head on disk: safetensors, with a format version and the identities of the models that it reads."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from vision_decode.errors import InvalidRequest
from vision_decode.models.dinov2 import Dinov2
from vision_decode.models.finders.owlvit.network import OwlVit
from vision_decode.models.finders.region_head.format_3.fusion import FusedHead
from vision_decode.models.finders.region_head.network import HeadShape, RegionHead
from vision_decode.models.finders.region_head.tuned import TunedHead

FORMAT = "vision-decode/region-head"
VERSION = 4
FILE_NAME = "region_head.safetensors"
PACKAGED = Path(__file__).with_name(FILE_NAME)


@dataclass(frozen=True)
class TrainedHead:
    head: RegionHead | TunedHead | FusedHead  # the last is of format 3
    threshold: float
    dinov2_model: str  # Dinov2.identity
    owlvit_model: str  # OwlVit.identity
    identity: str = ""  # "sha256:" and the digest of the file that it was loaded from


def head_bytes(trained: TrainedHead) -> bytes:
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "contour_model": trained.dinov2_model,
        "scout_model": trained.owlvit_model,
        "threshold": str(trained.threshold),
        "shape": json.dumps(dataclasses.asdict(trained.head.shape)),
    }
    state = trained.head.state_dict().items()
    return save(
        {name: (value.half() if value.numel() > 10_000 else value).contiguous() for name, value in state}, metadata
    )


def save_head(trained: TrainedHead, file: Path) -> None:
    file.write_bytes(head_bytes(trained))


def load_head(file: Path) -> TrainedHead:
    try:
        with safe_open(file, "pt") as stored:
            metadata = stored.metadata() or {}
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        identity = "sha256:" + hashlib.sha256(file.read_bytes()).hexdigest()
    except (OSError, SafetensorError) as error:
        raise InvalidRequest(f"cannot read the region head {file}: {error}") from None
    if metadata.get("format") != FORMAT:
        raise InvalidRequest(f"{file} is not a region head; `vision-decode train` makes one")
    if metadata.get("version") not in ("3", str(VERSION)):
        raise InvalidRequest(
            f"{file} has head format {metadata.get('version')}, and this vision-decode reads formats 3 and {VERSION}; "
            "upgrade it to read a later format, or train the head again"
        )
    try:
        head = FusedHead.stored(metadata, tensors) if metadata["version"] == "3" else _read(metadata, tensors)
        head.eval().requires_grad_(False)
        return TrainedHead(
            head, float(metadata["threshold"]), metadata["contour_model"], metadata["scout_model"], identity
        )
    except (KeyError, ValueError, TypeError, IndexError, RuntimeError):
        raise InvalidRequest(f"the region head {file} is damaged: its tensors do not match its description") from None


def _read(metadata: dict[str, str], tensors: dict[str, Tensor]) -> RegionHead | TunedHead:
    def network(count: int | None = None) -> RegionHead:
        return RegionHead(HeadShape(**{**shape, "names": tuple(shape["names"][:count])}))

    shape = json.loads(metadata["shape"])
    head = TunedHead(network(len(tensors["general.queries"])), network()) if "taught" in tensors else network()
    head.load_state_dict(tensors)
    return head


def own_head(source: str | Path, given: Path | None) -> Path | None:
    """The head given, else the one in the model's folder."""
    return given or (source / FILE_NAME if isinstance(source, Path) and (source / FILE_NAME).exists() else None)


def check_companions(trained: TrainedHead, dinov2: Dinov2, owlvit: OwlVit) -> None:
    for family, learned_on, found in (
        ("DINOv2", trained.dinov2_model, dinov2.identity),
        ("OWL-ViT", trained.owlvit_model, owlvit.identity),
    ):
        if learned_on != found:
            raise InvalidRequest(
                f"the region head was trained on other {family} weights than those found for this model"
            )
