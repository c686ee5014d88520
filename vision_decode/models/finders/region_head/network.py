"""The region head: from OWL-ViT's boxes, and what DINOv2 sees in them, to one scored box for an object.

`scene` runs once an image. It moves each box and rates it for every trained name. For a phrase, `nominate` takes the
likeliest boxes, and `judge` lets them weigh each other: a repeat or a part loses, and a twin of a sure box gains.
The judge knows no class, so it serves names that were never trained too.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_decode.geometry.boxes import areas, pairwise_shared
from vision_decode.models.finders.owlvit.network import MODESTY, Sighting
from vision_decode.models.finders.region_head.pooling import SAMPLES
from vision_decode.models.finders.suppression import apart, ramp

NOMINEES = 100  # of a phrase
_SAME_OBJECT_IOU = 0.6  # the judge has dealt with nearly all repeats, and people side by side overlap a lot
_JUDGE_WIDTH = 48
_OWN_TRAITS, _OTHER_TRAITS = 16, 13
_RELATIONS, _MESSAGE = 8, 6
_INPUT_DROPOUT, _DROPOUT = 0.5, 0.2
_NO_RIVAL = -12.0


@dataclass(frozen=True)
class HeadShape:
    names: tuple[str, ...]  # those that have a learned vector
    state_width: int = 768  # OWL-ViT's
    query_width: int = 512
    cell_width: int = 384  # DINOv2's
    width: int = 192


@dataclass(frozen=True)
class Phrases:
    queries: Tensor  # [phrases, query width] OWL-ViT's
    names: Tensor  # [phrases] index among the trained names, or -1
    rivals: Tensor  # [phrases, trained names] true for what a box of that phrase cannot also be


@dataclass(frozen=True)
class Scene:
    """By OWL-ViT's cell."""

    boxes: Tensor  # [cells, 4] corners, not clipped
    fit: Tensor  # [cells] the logit of its IoU with the nearest object
    logits: Tensor  # [cells, trained names]
    owlvit_logits: Tensor  # the same, by OWL-ViT alone
    traits: Tensor  # [cells, own traits]
    keys: Tensor  # with `offsets`, as in the sighting
    offsets: Tensor
    cores: Tensor  # [cells, cell width or 0] DINOv2's middle of each box, less their mean, of unit length


@dataclass(frozen=True)
class Nominees:
    cells: Tensor  # [phrases, nominees]
    boxes: Tensor  # [phrases, nominees, 4]
    logits: Tensor  # [phrases, nominees]
    rivalry: Tensor  # [phrases, nominees, 2] the best rival name's logit, by the head and by OWL-ViT
    owlvit_logits: Tensor  # [phrases, nominees]
    traits: Tensor  # [phrases, nominees, traits]
    likeness: Tensor  # [phrases, 2, nominees, nominees] by OWL-ViT and by DINOv2


class _Reader(nn.Module):
    """A layer over standardised features of a frozen model."""

    mean: Tensor
    scale: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("scale", torch.ones(inputs))
        self.layer = nn.Linear(inputs, width)

    def standardise(self, sample: Tensor) -> None:
        self.mean.copy_(sample.mean(0))
        self.scale.copy_(1 / sample.std(0).clamp(min=1e-3))

    def forward(self, x: Tensor) -> Tensor:
        scale = F.dropout(self.scale, _INPUT_DROPOUT, self.training)
        read: Tensor = self.layer(torch.addcmul(-self.mean * scale, x, scale))
        return read


class _Hearing(nn.Module):
    """Each nominee hears, along every relation, how far the others are believed, and whether they rank above it."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.message = nn.LayerNorm(_JUDGE_WIDTH), nn.Linear(_JUDGE_WIDTH, _MESSAGE)
        self.up = nn.Linear(_JUDGE_WIDTH + _RELATIONS * (_MESSAGE + 4) + 2, 2 * _JUDGE_WIDTH)
        self.down, self.out = nn.Linear(2 * _JUDGE_WIDTH, _JUDGE_WIDTH), _zeroed(nn.Linear(_JUDGE_WIDTH, 2))

    def forward(self, x: Tensor, logits: Tensor, relations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The new state and logits, and the log of each nominee's say in where the object's box lies."""
        before = logits.detach()
        beliefs = before.sigmoid()
        heard = relations * beliefs[:, None, None]
        above = heard * (before[:, None] > before[..., None])[:, None]
        below = heard - above
        from_above, from_below = above.sum(-1), below.sum(-1)
        support = torch.cat([above.amax(-1), below.amax(-1), from_above.log1p(), from_below.log1p()], dim=1)
        own = self.norm(x)
        sums = (heard.flatten(1, 2) @ self.message(own)).unflatten(1, (_RELATIONS, -1))
        messages = (sums / (from_above + from_below + 0.2)[..., None]).transpose(1, 2).flatten(2)
        standing = torch.stack([before.clamp(min=-9) / 2 + 1.5, 3 * beliefs], dim=-1)
        x = x + self.down(F.silu(self.up(torch.cat([own, messages, 2 * (support.mT + 1e-4).sqrt(), standing], dim=-1))))
        change, say = self.out(x).unbind(-1)
        return x, logits + change, say


class RegionHead(nn.Module):
    queries: Tensor
    calibration: Tensor

    def __init__(self, shape: HeadShape) -> None:
        super().__init__()
        self.shape, width, count = shape, shape.width, len(shape.names)
        self.register_buffer("queries", torch.zeros(count, shape.query_width))  # OWL-ViT's, for the trained names
        # Slope and offset from a logit to a probability, for other phrases and for trained names.
        self.register_buffer("calibration", torch.tensor([[1.0, 0.0], [1.0, 0.0]]))
        self.read_states = _Reader(shape.state_width, width)
        self.read_cells = _Reader(2 * shape.cell_width + SAMPLES**2, width)
        self.read_place = nn.Linear(8, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.SiLU(),
            nn.Dropout(_DROPOUT),
            nn.Linear(2 * width, width),
        )
        self.norm, self.traits = nn.LayerNorm(width), nn.Linear(width, _OWN_TRAITS)
        self.box = _zeroed(nn.Linear(width, 6))
        # A name's vector is partly read from its query, so that a rare name learns from those like it.
        self.vector_of = _zeroed(nn.Linear(shape.query_width, width))
        self.name_vectors = nn.Parameter(torch.zeros(count, width + 1))  # the bias comes last
        self.corrections = nn.Parameter(torch.zeros(count, shape.query_width + 1))  # to OWL-ViT's query and logit
        self.judge_in, self.first, self.second = (
            nn.Linear(_OWN_TRAITS + _OTHER_TRAITS, _JUDGE_WIDTH),
            _Hearing(),
            _Hearing(),
        )

    def scene(self, sighting: Sighting, pooled: Tensor | None) -> Scene:
        """`pooled` is DINOv2's word on each box. A quick look goes without."""
        boxes, sizes = sighting.boxes, sighting.boxes[:, 2:] - sighting.boxes[:, :2]
        edges = 2 * (30 * torch.cat([boxes[:, :2], 1 - boxes[:, 2:]], dim=1)).clamp(max=1) - 2
        place = torch.cat([(sizes + 2e-3).log() + 2, edges, boxes[:, :2] + boxes[:, 2:] - 1], dim=1)
        x, cores = self.read_states(sighting.states) + self.read_place(place), boxes[:, :0]
        if pooled is not None:
            x, cores = x + self.read_cells(pooled), _centred(pooled[:, : self.shape.cell_width])
        x = self.norm(x + self.mix(x))
        raw = self.box(x)
        owlvit = sighting.corrected_logits(self.queries, self.corrections).T
        vectors = self.name_vectors[:, :-1] + self.vector_of(self.queries)
        logits = (
            owlvit + raw[:, 5:] + F.linear(F.dropout(x, _DROPOUT, self.training), vectors, self.name_vectors[:, -1])
        )
        moved = boxes + 0.45 * (raw[:, :4] / 2).tanh() * (sizes + 4e-3).repeat(1, 2)
        return Scene(moved, raw[:, 4], logits, owlvit, self.traits(x), sighting.keys, sighting.offsets, cores)

    def nominate(self, scene: Scene, phrases: Phrases, count: int = NOMINEES) -> Nominees:
        trained, by_text = (phrases.names >= 0)[:, None], phrases.queries @ scene.keys.T + scene.offsets + MODESTY
        both = F.pad(torch.stack([scene.logits, scene.owlvit_logits], dim=1), (0, 1), value=_NO_RIVAL)
        ours, theirs = (each.T.where(trained, by_text) for each in both[..., phrases.names].unbind(1))
        logits, cells = ours.topk(min(count, len(scene.boxes)))
        rivals = F.pad(phrases.rivals, (0, 1))[:, None, None]
        rivalry = both.detach()[cells].where(rivals, _NO_RIVAL).amax(-1)
        boxes, keys, cores = scene.boxes.detach()[cells].clamp(0, 1), _centred(scene.keys)[cells], scene.cores[cells]
        likeness = torch.stack([keys @ keys.mT, cores @ cores.mT], dim=1)
        by_text, own = by_text.gather(1, cells), logits.detach()
        traits = [
            by_text / 2 + 2,
            (by_text - by_text.amax(1, keepdim=True)) / 2,
            (own - own[:, :1]).clamp(min=-8) / 2,
            scene.fit.detach()[cells],
            trained.float().expand_as(own),
            torch.full_like(own, bool(scene.cores.shape[1])),
        ]
        sizes = (boxes[..., 2:] - boxes[..., :2] + 2e-3).log() + 2
        # The head's own traits tell what was labelled from what was not, which would count against any new name.
        joined = torch.cat([torch.stack(traits, dim=-1), sizes, scene.traits[cells] * trained[..., None]], dim=-1)
        return Nominees(cells, boxes, logits, rivalry, theirs.detach().gather(1, cells), joined, likeness)

    def judge(self, nominees: Nominees) -> tuple[Tensor, Tensor, Tensor]:
        """Each box as the mean of those like it; the logit that it is right; and that it is its object's best."""
        own = torch.stack([nominees.logits.detach(), nominees.owlvit_logits], dim=-1)
        leads, rivalry = (own - nominees.rivalry).clamp(-6, 4), nominees.rivalry.clamp(min=-8) + 2
        x = self.judge_in(
            torch.cat([nominees.traits, torch.cat([own[..., 1:] + 4, leads, rivalry], dim=-1) / 2], dim=-1)
        )
        ious, relations = _relations(nominees)
        x, right, say = self.first(x, nominees.logits, relations)
        votes = (2 * F.logsigmoid(right.detach()).clamp(min=-10) + say.clamp(-5, 5)).exp()
        weights = ramp(ious, 0.45, 0.9).square() * votes[:, None]
        return weights @ nominees.boxes / weights.sum(-1, keepdim=True), right, self.second(x, right, relations)[1]

    def forward(self, scene: Scene, phrases: Phrases) -> tuple[Tensor, Tensor]:
        """As a `PassFinder`'s result."""
        boxes, _, logits = self.judge(self.nominate(scene, phrases))
        logits, order = calibrated(logits, phrases.names, self.calibration).sort(descending=True)
        boxes = boxes.gather(1, order[..., None].expand_as(boxes)).clamp(0, 1)
        return boxes, logits.sigmoid().where(apart(boxes, _SAME_OBJECT_IOU), -1.0)


def calibrated(logits: Tensor, names: Tensor, calibration: Tensor) -> Tensor:
    """`calibration` is a slope and an offset for new names, and then for trained ones."""
    line = calibration[(names >= 0).long()]
    return logits * line[:, :1] + line[:, 1:]


def _relations(nominees: Nominees) -> tuple[Tensor, Tensor]:
    """The IoU of each pair, and [phrases, relations, nominees, nominees]."""
    boxes, (by_owlvit, by_dinov2) = nominees.boxes, nominees.likeness.unbind(1)
    shared, sizes = pairwise_shared(boxes, boxes), areas(boxes).clamp(min=1e-9)
    ious = shared / (sizes[..., None] + sizes[:, None] - shared)
    ious.diagonal(dim1=1, dim2=2).fill_(1)  # a box of no area overlaps nothing
    same, separate = ramp(ious, 0.3, 0.6), ramp(ious, 0.4, 0.1)
    widths, heights = (boxes[..., 2:] - boxes[..., :2] + 2e-3).log().unbind(-1)
    same_size = ramp(torch.hypot(widths[..., None] - widths[:, None], heights[..., None] - heights[:, None]), 1.5, 0.3)
    within = (shared / sizes[..., None]).square() * (1 - same)
    touching, twins = ramp(ious, 0, 0.3) * (1 - same), ramp(by_owlvit, 0.5, 0.95) * same_size * separate
    alike, anywhere = ramp(by_dinov2, 0.4, 0.9) * separate, torch.ones_like(ious)
    relations = torch.stack([same, ramp(ious, 0.55, 0.85), touching, within, within.mT, twins, alike, anywhere], dim=1)
    relations.diagonal(dim1=2, dim2=3).zero_()
    return ious, relations


def _centred(rows: Tensor) -> Tensor:
    return F.normalize(rows - rows.mean(0), dim=1)


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
