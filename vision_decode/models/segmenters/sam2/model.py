"""SAM 2.1, which gives the mask of the object in a box or under a point."""

import hashlib
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from vision_decode.device.passes import Pass, Stage
from vision_decode.device.precision import Placement
from vision_decode.device.transfer import to_device
from vision_decode.models.checkpoints import folder_of, reading_checkpoint
from vision_decode.models.packed import kept_packed
from vision_decode.models.registry import ModelOptions
from vision_decode.models.segmenters.sam2.image_encoder import Embedding, ImageEncoder, Weights
from vision_decode.models.segmenters.sam2.mask_decoder import MaskDecoder, chosen
from vision_decode.models.segmenters.sam2.prompt_encoder import PromptEncoder, cell_positions
from vision_decode.recent import Recent

REPO = "facebook/sam2.1-hiera-tiny"
SUBFOLDER = "sam2.1-hiera-tiny"
FILES = ("config.json", "model.safetensors")
SIDE = 512

_OBJECTS_A_STAGE = 4
_RECENT_PICTURES = 4


def load(source: str | Path, placement: Placement, options: ModelOptions) -> "Sam2":
    return Sam2(folder_of(source, FILES, options.beside), placement)


class Sam2:
    def __init__(self, folder: Path, placement: Placement, side: int = SIDE) -> None:
        """It sees every picture as a square of `side` pixels, a multiple of 32."""
        self._read(folder, placement, side)
        self.device = placement.device
        self._recent = Recent[bytes, Sam2Picture](_RECENT_PICTURES)

    @kept_packed
    def _read(self, folder: Path, placement: Placement, side: int) -> None:
        with reading_checkpoint(folder, "SAM 2"):
            config = json.loads((folder / "config.json").read_bytes())
            weights = Weights(load_file(folder / "model.safetensors"), placement)
            self.side = side = min(side, config["prompt_encoder_config"]["image_size"])
            self.image_encoder = ImageEncoder(weights, config["vision_config"]["backbone_config"], side)
            self.prompt_encoder = PromptEncoder(weights, side)
            positions = cell_positions(weights, side // 16)
            self.mask_decoder = MaskDecoder(weights.under("mask_decoder"), config["mask_decoder_config"], positions)

    def see(self, picture: Image.Image) -> "Sam2Picture":
        """A picture seen lately is not encoded again, so a second click on it is quick."""
        pixels = np.array(picture.resize((self.side, self.side), Image.Resampling.BILINEAR))
        key = hashlib.sha256(pixels.data).digest()
        return self._recent.keep(key, self._recent.get(key) or Sam2Picture(self, torch.from_numpy(pixels)))


class Sam2Picture:
    def __init__(self, model: Sam2, pixels: Tensor) -> None:
        self._model, self._pixels = model, pixels
        self._embedding: Embedding | None = None

    def masks(self, places: Sequence[Sequence[float]]) -> Pass:
        model, answers = self._model, []

        def decode(batch: Sequence[Sequence[float]]) -> None:
            assert self._embedding
            prompts = model.prompt_encoder(to_device(torch.tensor(batch, dtype=torch.float32), model.device))
            answers.append(chosen(*model.mask_decoder(self._embedding, prompts), ambiguous=len(batch[0]) == 2))

        def gather() -> tuple[Tensor, ...]:
            return tuple(torch.cat(parts) for parts in zip(*answers, strict=True))

        batches = [places[start : start + _OBJECTS_A_STAGE] for start in range(0, len(places), _OBJECTS_A_STAGE)]
        return Pass(*([] if self._embedding else self._encoding()), *(partial(decode, b) for b in batches), gather)

    def _encoding(self) -> list[Stage]:
        encoder = self._model.image_encoder
        grids: list[Tensor] = []  # the latest of each scale

        def embed() -> None:
            grids.append(encoder.embed(to_device(self._pixels, self._model.device)))

        def run_block(scale: int, index: int) -> None:
            grids[scale:] = [encoder.scales[scale][index](grids[-1])]

        def finish() -> None:
            self._embedding = encoder.neck(grids)

        blocks = [(scale, index) for scale, blocks in enumerate(encoder.scales) for index in range(len(blocks))]
        return [embed, *(partial(run_block, *block) for block in blocks), finish]
