"""The frozen model's evidence for each training photo, computed once and kept on disk.

One file holds one view of one photo. Its name covers the photo, its labels and the view, so a
run that is stopped goes on where it was, and a changed photo is done again.
"""

import hashlib
import json
import random
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from vision_decode.models.smolvlm.backbone import MIN_LOG_ATTENTION, Backbone, ImageEvidence, PhraseEvidence
from vision_decode.training.datasets import Corners, Photo

_FORMAT = 1
_ABSENT_PHRASES = 5
_MIN_VISIBLE_SHARE = 0.25


@dataclass(frozen=True)
class View:
    image: ImageEvidence
    phrases: PhraseEvidence
    names: list[str]  # of the phrases
    boxes: dict[str, list[Corners]]


def view_file(cache: Path, photo: Photo, view: int) -> Path:
    key = repr((_FORMAT, photo.path.name, photo.path.stat().st_size, sorted(photo.boxes.items())))
    return cache / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}-{view}.safetensors"


@torch.inference_mode()
def cache_view(backbone: Backbone, photo: Photo, image: Image.Image, view: int, file: Path) -> None:
    """View 0 is the photo as it is. Later views are zoomed at random, and the odd ones mirrored."""
    rng = random.Random(file.name)
    boxes = photo.boxes
    if view:
        image, boxes = _augment(image, boxes, rng, mirror=view % 2 == 1)
    names = [*boxes, *rng.sample(photo.absent, min(_ABSENT_PHRASES, len(photo.absent)))]
    seen, asked = observe(backbone, image, names)
    scale = seen.patches.abs().amax(1, keepdim=True).clamp(min=1e-6) / 127
    tensors = {
        "patches": (seen.patches / scale).round().to(torch.int8),
        "patch_scale": scale,
        "tokens": seen.tokens.half(),
        "attention": (asked.attention * (255 / MIN_LOG_ATTENTION)).round().to(torch.uint8),
        "hidden": asked.hidden.half().contiguous(),
        "embedding": asked.embedding.half(),
        "presence": asked.presence,
    }
    partial = file.with_suffix(".partial")
    save_file({name: tensor.cpu() for name, tensor in tensors.items()}, partial, {"labels": json.dumps([names, boxes])})
    partial.replace(file)


def load_view(file: Path) -> View:
    with safe_open(file, "pt") as stored:
        get = stored.get_tensor
        names, boxes = json.loads(stored.metadata()["labels"])
        image = ImageEvidence(get("patches") * get("patch_scale"), get("tokens").float())
        attention = get("attention") * (MIN_LOG_ATTENTION / 255)
        phrases = PhraseEvidence(attention, get("hidden").float(), get("embedding").float(), get("presence").clone())
    return View(image, phrases, names, boxes)


def observe(backbone: Backbone, image: Image.Image, phrases: list[str]) -> tuple[ImageEvidence, PhraseEvidence]:
    """What the engine computes for these phrases, with no KV cache: they share one masked pass."""
    tower, decoder = backbone.tower, backbone.decoder
    patches = [tower.embed(tower.pixels(image))]
    for stage in range(tower.STAGES):
        patches.append(tower.stage(stage, patches[-1]))

    prefix: list[tuple[Tensor, Tensor]] = []

    def attend_prefix(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        prefix.append((k, v))
        return _attention(q, k, v, torch.ones(len(q), len(q), dtype=torch.bool).tril())

    seen, image_keys = backbone.prefill_image(patches[1:], attend_prefix)

    prompts = [backbone.prompts.phrase(phrase) for phrase in phrases]
    shared = len(backbone.prompts.prefix)
    lengths = torch.tensor([len(prompt.tokens) for prompt in prompts])
    owner = torch.arange(len(prompts)).repeat_interleave(lengths)
    starts = lengths.cumsum(0) - lengths
    mask = F.pad((owner[:, None] == owner).tril(), (shared, 0), value=True)

    def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return _attention(q, torch.cat([prefix[layer][0], k]), torch.cat([prefix[layer][1], v]), mask)

    _, probed = decoder.run(
        decoder.embed(torch.tensor([token for prompt in prompts for token in prompt.tokens])),
        shared + torch.arange(len(owner)) - starts[owner],
        attend,
        (starts[:, None] + torch.tensor([prompt.probes for prompt in prompts])).flatten(),
    )
    assert probed is not None
    words = [decoder.embed(torch.tensor(prompt.tokens[prompt.start : prompt.end])) for prompt in prompts]
    return seen, backbone.phrase_evidence(probed.queries, probed.hidden, image_keys, words)


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    q, k, v = (x.transpose(0, 1)[None].float() for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)[0].transpose(0, 1).flatten(1)


def _augment(
    image: Image.Image, boxes: dict[str, list[Corners]], rng: random.Random, *, mirror: bool
) -> tuple[Image.Image, dict[str, list[Corners]]]:
    """A window on the photo, 0.6 to 1.3 times its size; what lies outside the photo is black."""
    zoom, stretch = rng.uniform(0.6, 1.3), rng.uniform(0.88, 1.14)
    width, height = round(image.width * zoom * stretch), round(image.height * zoom / stretch)
    left, top = round(rng.random() * (image.width - width)), round(rng.random() * (image.height - height))
    moved: dict[str, list[Corners]] = {}
    for name, corners in boxes.items():
        moved[name] = []
        for x0, y0, x1, y1 in corners:
            x0, x1 = ((x * image.width - left) / width for x in (x0, x1))
            y0, y1 = ((y * image.height - top) / height for y in (y0, y1))
            area = (x1 - x0) * (y1 - y0)
            x0, y0, x1, y1 = (min(max(value, 0.0), 1.0) for value in (x0, y0, x1, y1))
            if (x1 - x0) * (y1 - y0) >= _MIN_VISIBLE_SHARE * area:
                moved[name].append((1 - x1, y0, 1 - x0, y1) if mirror else (x0, y0, x1, y1))
    window = image.crop((left, top, left + width, top + height))
    return window.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror else window, moved
