"""The network of a head of format 3: from the frozen model's evidence to scored boxes.

`scene` runs once an image and proposes boxes of no class. `score` runs once a phrase and rates
each of them, from where the decoder attended, from likeness to what it attended to, and, for a
name that the head was trained on, from a vector learned for that name.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_decode.models.finders.region_head.format_3.refinement import BoxRefiner, Refined, Rescorer
from vision_decode.models.finders.region_head.pooling import cell_weights, scaled

_DEPTHS = 3
_ATTENTION_CHANNELS = 16
_PROTOTYPES = 4
_LIKENESS_WIDTH = 32  # of each prototype
_TRAIT_WIDTH = 24
_SCORER_WIDTH = 64


@dataclass(frozen=True)
class ImageEvidence:
    patches: Tensor  # [3, 1024, 768] the tower at three depths
    tokens: Tensor  # [3, 64, 576] the image tokens at three depths of the decoder
    dinov2: Tensor | None = None  # [3, 1024, 384] DINOv2 at three depths; None until its pass has run


@dataclass(frozen=True)
class PhraseEvidence:
    attention: Tensor  # [phrases, 2 probes · layers · heads, 64] log weights over the image tokens
    hidden: Tensor  # [phrases, 3, 576] the phrase's last token at three depths
    embedding: Tensor  # [phrases, 576] the mean of its token embeddings
    presence: Tensor  # [phrases] the logit of "Yes" less that of "No"


@dataclass(frozen=True)
class HeadShape:
    names: tuple[str, ...]  # those that have a learned vector
    patch_width: int = 768
    text_width: int = 576
    attention_maps: int = 540
    grid: int = 32
    token_grid: int = 8
    width: int = 160
    candidates: int = 300
    contour_width: int = 384  # DINOv2's; head files store its width, mean and scale as "contour"


@dataclass(frozen=True)
class Proposals:
    """A box for every cell of the fine grid, then of the half-size one."""

    boxes: Tensor  # [cells, 4] corners, not clipped
    objectness: Tensor  # [cells]
    features: Tensor  # [cells, width]
    content: Tensor  # [fine cells, width] the tower's features, less mixed with their neighbours'
    appearance: Tensor  # [fine cells, any width] the last of the inputs


@dataclass(frozen=True)
class SceneFeatures:
    """The likeliest proposals, with all that scoring needs from the image."""

    boxes: Tensor  # [candidates, 4]
    objectness: Tensor  # [candidates]
    cells: Tensor  # [candidates] the fine cell that proposed each
    inside: Tensor  # [candidates, fine cells] weights that average over each box
    around: Tensor  # [candidates, token cells] the same for a box twice the size
    traits: Tensor  # [candidates, traits]
    name_logits: Tensor  # [candidates, names]
    likeness: Tensor  # [prototypes, fine cells, likeness width]
    tokens: Tensor  # [depths, token cells, text width]
    refined: Refined


class _Block(nn.Module):
    """A 3×3 convolution, with attention over the whole grid first if `heads` is set. Channels come last."""

    def __init__(self, width: int, heads: int = 0) -> None:
        super().__init__()
        self.heads = heads
        if heads:
            self.attention_norm = nn.LayerNorm(width)
            self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.spread = nn.Linear(9 * width, width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        if self.heads:
            qkv = self.qkv(self.attention_norm(x)).flatten(1, 2).unflatten(-1, (3, self.heads, -1))
            q, k, v = qkv.permute(2, 0, 3, 1, 4)
            attended = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
            x = x + self.mix(attended.transpose(1, 2).reshape(x.shape))
        kernel = self.spread.weight.unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2)
        spread = F.conv2d(self.norm(x).permute(0, 3, 1, 2), kernel, self.spread.bias, padding=1)
        out: Tensor = x + self.out(F.silu(spread.permute(0, 2, 3, 1)))
        return out


class RegionHead(nn.Module):
    patch_mean: Tensor
    patch_scale: Tensor
    contour_mean: Tensor
    contour_scale: Tensor
    token_mean: Tensor
    calibration: Tensor
    anchors: Tensor
    anchor_cells: Tensor

    def __init__(self, shape: HeadShape) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.register_buffer("patch_mean", torch.zeros(_DEPTHS, 1, shape.patch_width))
        self.register_buffer("patch_scale", torch.ones(_DEPTHS, 1, shape.patch_width))
        self.register_buffer("token_mean", torch.zeros(_DEPTHS, 1, shape.text_width))
        # Slope and offset from a logit to a probability, for other phrases and for trained names.
        self.register_buffer("calibration", torch.tensor([[1.0, 0.0], [1.0, 0.0]]))
        anchors = torch.cat([_anchors(shape.grid), _anchors(shape.grid // 2)])
        cells = (anchors[:, :2] * shape.grid).long()
        self.register_buffer("anchors", anchors, persistent=False)
        self.register_buffer("anchor_cells", cells[:, 1] * shape.grid + cells[:, 0], persistent=False)

        self.register_buffer("contour_mean", torch.zeros(_DEPTHS, 1, shape.contour_width))
        self.register_buffer("contour_scale", torch.ones(_DEPTHS, 1, shape.contour_width))
        self.read_appearance = nn.Linear(shape.contour_width, width)
        self.refiner, self.rescorer = BoxRefiner(width, shape.grid), Rescorer(_SCORER_WIDTH)
        inputs = [shape.patch_width] * (_DEPTHS - 1) + [shape.contour_width] * _DEPTHS
        self.read = nn.ModuleList(nn.Linear(size, width) for size in inputs)
        self.read_content = nn.Linear(shape.patch_width, width)
        self.fine_in = _Block(width)
        self.down = nn.Linear(4 * width, width)
        self.coarse = nn.Sequential(*(_Block(width, heads=2 * (index % 2)) for index in range(4)))
        self.up = nn.Linear(width, 4 * width)
        self.fine_out = nn.Sequential(_Block(width), _Block(width))
        self.norm = nn.LayerNorm(width)
        self.fine_box, self.coarse_box = nn.Linear(width, 7), nn.Linear(width, 7)

        self.name_from_cell = nn.Linear(width, width)
        self.name_from_tokens = nn.Linear(shape.text_width, width)
        self.name_vectors = nn.Linear(width, max(len(shape.names), 1))
        self.likeness = nn.Linear(width, _PROTOTYPES * _LIKENESS_WIDTH)
        self.traits = nn.Linear(width, _TRAIT_WIDTH)

        self.attention_mix = nn.Linear(shape.attention_maps + 2 * _DEPTHS, 2 * _ATTENTION_CHANNELS)
        self.attention_spread = nn.Conv2d(2 * _ATTENTION_CHANNELS, _ATTENTION_CHANNELS, 3, padding=1)
        maps = _ATTENTION_CHANNELS + _PROTOTYPES
        self.scorer_in = nn.Linear(3 * maps + _ATTENTION_CHANNELS + _TRAIT_WIDTH + 7, _SCORER_WIDTH)
        self.scorer_mid = nn.Linear(_SCORER_WIDTH, _SCORER_WIDTH)
        self.scorer_rivals = nn.Linear(_SCORER_WIDTH, _SCORER_WIDTH)
        self.scorer_out = nn.Linear(_SCORER_WIDTH, 1)

    def inputs(self, image: ImageEvidence) -> list[tuple[Tensor, Tensor, Tensor]]:
        """The maps [fine cells, width] that the trunk reads, each with the mean and scale that standardise it."""
        patches = list(zip(image.patches, self.patch_mean, self.patch_scale, strict=True))
        assert image.dinov2 is not None
        return patches[1:] + list(zip(image.dinov2, self.contour_mean, self.contour_scale, strict=True))

    def propose(self, maps: list[Tensor]) -> list[Proposals]:
        """`maps` are the `inputs`, standardised, each [images, fine cells, width]."""
        count, grid, half = len(maps[0]), self.shape.grid, self.shape.grid // 2
        x: Tensor = reduce(add, (layer(depth) for layer, depth in zip(self.read, maps, strict=True)))
        fine = self.fine_in(x.view(count, grid, grid, -1))
        coarse = self.coarse(self.down(fine.view(count, half, 2, half, 2, -1).transpose(2, 3).flatten(3)))
        fine = self.fine_out(
            fine + self.up(coarse).view(count, half, half, 2, 2, -1).transpose(2, 3).reshape(fine.shape)
        )
        fine, coarse = self.norm(fine).flatten(1, 2), self.norm(coarse).flatten(1, 2)
        with torch.autocast(x.device.type, enabled=False):  # 16 bits are too few for coordinates
            raw = torch.cat([self.fine_box(fine.float()), self.coarse_box(coarse.float())], dim=1)
        # Each side's distance from a point near the cell's centre, which a tiny object may not cover.
        cell = self.anchors[:, 2:]
        origin = self.anchors[:, :2] + raw[..., 4:6].tanh() * cell
        before, after = raw[..., :4].clamp(max=4).exp().chunk(2, dim=-1)
        boxes = torch.cat([origin - before * cell, origin + after * cell], dim=-1)
        content = self.read_content(maps[1]) + self.read_appearance(maps[-1])
        parts = (boxes, raw[..., 6], torch.cat([fine, coarse], dim=1), content, maps[-1])
        return [Proposals(*image) for image in zip(*(part.unbind() for part in parts), strict=True)]

    def select(self, proposals: Proposals, tokens: Tensor) -> SceneFeatures:
        objectness, chosen = proposals.objectness.topk(min(self.shape.candidates, len(proposals.objectness)))
        boxes, features = proposals.boxes.detach()[chosen].clamp(0, 1), proposals.features.index_select(0, chosen)
        cells = proposals.features[: self.shape.grid**2]
        refined = self.refiner(boxes, features, cells, F.normalize(proposals.appearance, dim=-1))
        boxes, features = refined.boxes.detach().clamp(0, 1), refined.features
        objectness = objectness / 2 + refined.fit - 1
        inside = cell_weights(boxes, self.shape.grid)
        sizes = boxes[:, 2:] - boxes[:, :2]
        around = cell_weights(scaled(boxes, 2), self.shape.token_grid)
        tokens = tokens - self.token_mean
        seen_by_decoder = cell_weights(boxes, self.shape.token_grid) @ self.name_from_tokens(tokens[1])
        summary = self.name_from_cell(features) + inside @ proposals.content + seen_by_decoder
        likeness = self.likeness(proposals.content).unflatten(1, (_PROTOTYPES, -1)).transpose(0, 1)
        return SceneFeatures(
            boxes=boxes,
            objectness=objectness,
            cells=self.anchor_cells[chosen],
            inside=inside,
            around=around,
            traits=torch.cat([self.traits(features), (sizes + 1e-3).log() / 2 + 1], dim=1),
            name_logits=self.name_vectors(summary).float(),
            likeness=F.normalize((likeness - likeness.mean(1, keepdim=True)).float(), dim=-1),
            tokens=F.normalize(tokens, dim=-1),
            refined=refined,
        )

    def scene(self, image: ImageEvidence, *, in_bfloat16: bool = False) -> SceneFeatures:
        with torch.autocast("cpu", torch.bfloat16, enabled=in_bfloat16):
            proposals = self.propose([((x - mean) * scale)[None] for x, mean, scale in self.inputs(image)])
            return self.select(proposals[0], image.tokens)

    def score(self, scene: SceneFeatures, phrases: PhraseEvidence, names: Tensor) -> Tensor:
        """Uncalibrated logits [phrases, candidates]. `names` holds each phrase's index in `shape.names`, or -1."""
        count, side, grid = len(names), self.shape.token_grid, self.shape.grid
        # How far the decoder's image tokens already spell the phrase.
        spelled = torch.cat(
            [
                torch.einsum("dtw,pw->pdt", scene.tokens, phrases.embedding),
                torch.einsum("dtw,pdw->pdt", scene.tokens, phrases.hidden - self.token_mean[:, 0]),
            ],
            dim=1,
        )
        attention = (phrases.attention / 2).exp() * side - 0.8
        mixed = F.silu(self.attention_mix(torch.cat([attention, spelled], dim=1).mT))
        coarse = self.attention_spread(mixed.mT.unflatten(2, (side, side))).float()
        fine = F.interpolate(coarse, (grid, grid), mode="bilinear").flatten(2)  # [phrases, channels, fine cells]
        focus = (3 * fine[:, :_PROTOTYPES]).softmax(-1).transpose(0, 1)
        prototypes = F.normalize(focus @ scene.likeness, dim=-1)
        maps = torch.cat([fine, 3 * (prototypes @ scene.likeness.mT).transpose(0, 1)], dim=1)

        trained = (names >= 0)[:, None]
        named = scene.name_logits.log_softmax(-1).T[names.clamp(min=0)].clamp(min=-12) * trained
        inside = maps @ scene.inside.T
        whole = torch.cat([maps.amax(-1), phrases.presence[:, None] / 3, trained.float()], dim=1)
        evidence = [
            maps.index_select(2, scene.cells),
            inside,
            coarse.flatten(2) @ scene.around.T,
            torch.stack([named / 4, named.exp() * trained], dim=1),
            torch.cat([scene.traits.T, scene.objectness[None] / 3]).expand(count, -1, -1),
            whole[:, :, None].expand(-1, -1, len(scene.boxes)),
        ]
        x = F.silu(self.scorer_in(torch.cat(evidence, dim=1).mT))
        x = F.silu(self.scorer_mid(x) + self.scorer_rivals(x.amax(1, keepdim=True))) + x
        logits = self.scorer_out(x)[..., 0].float() + scene.objectness + named / 2
        rescored: Tensor = self.rescorer(logits, x, scene.refined.relations)
        return rescored


def _anchors(grid: int) -> Tensor:
    """[cells, 4]: each cell's centre, then its width and height."""
    centres = (torch.arange(grid) + 0.5) / grid
    y, x = torch.meshgrid(centres, centres, indexing="ij")
    return F.pad(torch.stack([x, y], dim=-1).flatten(0, 1), (0, 2), value=1 / grid)
