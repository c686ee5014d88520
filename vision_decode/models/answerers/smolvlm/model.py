"""SmolVLM as an answerer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import torch
from PIL import Image
from torch import Tensor

from vision_decode.device.passes import Stage
from vision_decode.device.precision import Placement
from vision_decode.device.recording import Batched, Recorder
from vision_decode.device.transfer import to_device
from vision_decode.errors import InvalidRequest
from vision_decode.kernels.int8 import GROUP
from vision_decode.kv.attention import Attend
from vision_decode.kv.pages import KVShape
from vision_decode.models.answerers.calibration import smolvlm_calibration
from vision_decode.models.answerers.smolvlm.backbone import FILES as FILES
from vision_decode.models.answerers.smolvlm.backbone import Backbone
from vision_decode.models.finders.owlvit.model import OwlVitFinder
from vision_decode.models.finders.region_head import model as region_head
from vision_decode.models.finders.region_head.format_3.model import FusedFinder, ImageState
from vision_decode.models.registry import ModelOptions
from vision_decode.models.roles import (
    AnswererInfo,
    Batch,
    ChatPrompt,
    Finder,
    Logits,
    Prefill,
    Prompt,
    Turn,
    Vocabulary,
)
from vision_decode.models.towers import regridded

_MAX_CONTEXT = 4096
_MAX_GRID = 4
_CAPTION_QUESTIONS = {
    "short": "Describe this image in one short sentence.",
    "normal": "Describe this image briefly.",
    "long": "Describe this image in detail.",
}


@dataclass(frozen=True)
class _Tiles:
    """A prefix with any number of tiles: those of a page of print, or the images of a conversation."""

    pixels: list[Tensor]
    ids: list[int]  # of the prefix


def load(source: str | Path, placement: Placement, options: ModelOptions) -> "SmolVLM":
    if options.max_crops is not None:
        raise InvalidRequest("max_crops is an option of Moondream 2; for SmolVLM give `tiles` with a request")
    return SmolVLM(source, Backbone(source, placement, options.input_size), placement)


class SmolVLM:
    def __init__(self, source: str | Path, backbone: Backbone, placement: Placement) -> None:
        self.backbone, self._source, self._placement = backbone, source, placement
        self._finder: FusedFinder | None = None  # it runs inside `forward`
        self._lookers: list[OwlVitFinder] = []
        self._batched: Batched[tuple[Tensor, ...]] | None = None
        decoder, prompts, text = backbone.decoder, backbone.prompts, backbone.config.text_config
        cache_dtype = torch.bfloat16 if placement.int8 and decoder.head_size == GROUP else placement.dtype
        self.info = AnswererInfo(
            name=str(source),
            image_side=backbone.tower.image_size,
            context=min(text.max_position_embeddings, _MAX_CONTEXT),
            prefix_length=len(prompts.prefix),
            max_grid=_MAX_GRID,
            compiled=placement.int8,
            calibration=smolvlm_calibration(text.hidden_size),
            kv=KVShape(decoder.layer_count, decoder.kv_heads, decoder.head_size, cache_dtype),
        )
        self.vocabulary = Vocabulary(prompts.tokenizer, text.vocab_size, prompts.end_id, leading_space=True)

    def load_finder(self, head: Path | None) -> Finder | None:
        finder = region_head.load(self._source, self.backbone, head, self._placement)
        if isinstance(finder, OwlVitFinder):
            self._lookers = [finder, cast(OwlVitFinder, finder.info.closer)]
        else:
            self._finder = finder
        return finder

    def record(self, recorder: Recorder) -> None:
        tower = self.backbone.tower

        def depths(tiles: Tensor) -> list[tuple[Tensor, ...]]:
            seen = [tower.embed(tiles)]
            for index in range(tower.STAGES):
                seen.append(tower.stage(index, seen[-1]))
            return list(zip(*seen[1:], strict=True))

        self._batched = Batched(recorder, depths, tower.image_size, self._placement.device)
        for finder in self._lookers:
            finder.record(recorder)

    def pixels(self, image: Image.Image) -> Tensor:
        return self.backbone.tower.pixels(image)

    def split(self, image: Image.Image, rows: int, columns: int) -> tuple[_Tiles, int]:
        side, ids = self.backbone.tower.image_size, self.backbone.prompts.grid_prefix(rows, columns)
        large = image.resize((columns * side, rows * side), Image.Resampling.LANCZOS, reducing_gap=3.0)
        corners = [(column * side, row * side) for row in range(rows) for column in range(columns)]
        parts = [large.crop((x, y, x + side, y + side)) for x, y in corners]
        return _Tiles([self.pixels(part) for part in (*parts, image)], ids), len(ids)

    def encode(self, pixels: object, attend: Attend) -> Prefill:
        if isinstance(pixels, _Tiles):
            return self._encode_tiles(pixels, attend)
        assert isinstance(pixels, Tensor)
        image = ImageState(pixels)

        def prefill() -> None:
            image.tokens, image.keys = self.backbone.prefill_image(image.patches[-1], attend)
            if not self._finder:
                image.patches.clear()

        finding = self._finder.stages(image) if self._finder else []
        return Prefill([*self._tower_stages(pixels, image.patches), prefill], image, finding)

    def query_prompt(self, question: str) -> Prompt:
        return Prompt(self.backbone.prompts.question(question))

    def caption_prompt(self, length: str) -> Prompt:
        return self.query_prompt(_CAPTION_QUESTIONS[length])

    def chat_prompt(self, turns: Sequence[Turn], pixels: Sequence[Tensor]) -> ChatPrompt:
        prefix, rest = self.backbone.prompts.chat(turns)
        usual = prefix == self.backbone.prompts.prefix
        return ChatPrompt(prefix, pixels[0] if usual else _Tiles(list(pixels), prefix), Prompt(rest), resumable=True)

    def decode(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        decoder = self.backbone.decoder
        return decoder.run(decoder.embed(tokens[:, 1]), positions, attend)[0]

    def forward(self, batch: Batch) -> Logits:
        decoder, finder, hidden = self.backbone.decoder, self._finder, batch.hidden
        text, searches = None, [row for row in batch.rows if row.state]
        if hidden is None and batch.decoded:
            opening = [row for row in searches if row.opening]
            embedded = decoder.embed(batch.tokens[: batch.decoded, 1])
            probes = finder.probes(opening) if finder and opening else None
            hidden, probed = decoder.run(embedded, batch.positions[: batch.decoded], batch.attend, probes)
            if finder and probed:
                finder.start(opening, probed, embedded)
        if hidden is not None and len(batch.text_ends):
            text = decoder.logits(hidden.index_select(0, batch.text_ends))
        if not (finder and searches):
            return Logits(text)
        region = torch.stack([finder.logits(row, batch.tokens) for row in searches])
        return Logits(text, region, region[:, 0].amax(-1))

    def _tower_stages(self, tile: Tensor, outputs: list[Tensor]) -> list[Stage]:
        """`tile` is uint8 [y, x, rgb], on the host. The stages append the features at each depth to `outputs`."""
        tower = self.backbone.tower
        if self._batched:
            result = self._batched.expect(tile)
            return [lambda: outputs.extend(result())]

        def run(index: int) -> None:
            x = outputs[-1] if index else tower.embed(to_device(tile, self._placement.device))
            outputs.append(tower.stage(index, x))

        return [partial(run, index) for index in range(tower.STAGES)]

    def _encode_tiles(self, tiles: _Tiles, attend: Attend) -> Prefill:
        backbone, device = self.backbone, self._placement.device
        features, tokens = list[Tensor](), list[Tensor]()

        def finish(last: Stage) -> None:
            last()
            tokens.append(backbone.tower.tokens(regridded(features[-1], backbone.tower.grid)))
            features.clear()

        def prefill() -> None:
            places = [place for place, token in enumerate(tiles.ids) if token == backbone.prompts.image_id]
            embedded = backbone.decoder.embed(to_device(torch.tensor(tiles.ids), device))
            if places:
                embedded[to_device(torch.tensor(places), device)] = torch.cat(tokens).to(embedded.dtype)
            tokens.clear()
            positions, usual = torch.arange(len(tiles.ids), device=device), backbone.prompts.usual_opening(tiles.ids)
            backbone.decoder.run_prefix(embedded, positions, attend, usual=usual)

        stages: list[Stage] = []
        for tile in tiles.pixels:
            *first, last = self._tower_stages(tile, features)
            stages += [*first, partial(finish, last)]
        return Prefill([*stages, prefill])
