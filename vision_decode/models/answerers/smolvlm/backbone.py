"""The frozen SmolVLM, and what a region head of format 3 reads from it."""

import json
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import load_file
from torch import Tensor

from vision_decode.device.precision import Placement
from vision_decode.kv.attention import Attend
from vision_decode.models.answerers.smolvlm.decoder import Decoder
from vision_decode.models.answerers.smolvlm.prompts import Prompts
from vision_decode.models.answerers.smolvlm.vision import VisionTower
from vision_decode.models.checkpoints import fingerprint, folder_of, reading_checkpoint
from vision_decode.models.finders.region_head.format_3.network import ImageEvidence, PhraseEvidence
from vision_decode.models.packed import kept_packed
from vision_decode.models.towers import regridded, unit_stack

FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "chat_template.json")

_MIN_LOG_ATTENTION = -12.0


class Backbone:
    def __init__(self, source: str | Path, placement: Placement, input_size: int | None = None) -> None:
        """`source` is a hub id or a folder."""
        folder = folder_of(source, FILES)
        with reading_checkpoint(source, "SmolVLM"):
            self._read(folder, placement, input_size)

    @kept_packed
    def _read(self, folder: Path, placement: Placement, input_size: int | None) -> None:
        """Keeps no object of transformers, which takes seconds to import."""
        from transformers import AutoConfig, AutoTokenizer

        config, weights = AutoConfig.from_pretrained(folder), load_file(folder / "model.safetensors")
        self.config = json.loads(config.to_json_string(use_diff=False), object_hook=lambda d: SimpleNamespace(**d))
        self.tower = VisionTower(weights, config, placement, input_size)
        self.prompts = Prompts(AutoTokenizer.from_pretrained(folder), self.tower.token_count)
        self.decoder = Decoder(weights, config, placement, self.prompts)
        self.identity = fingerprint(weights["model.connector.modality_projection.proj.weight"])
        yes, no = placement.exact(weights["lm_head.weight"][[self.prompts.encode(word)[0] for word in (" Yes", " No")]])
        self._yes_less_no = yes - no
        self._prefix = self.decoder.embed(torch.tensor(self.prompts.prefix, device=placement.device))
        self._positions = torch.arange(len(self.prompts.prefix), device=placement.device)
        layers = self.decoder.layer_count
        self._depths = (layers // 2, layers * 3 // 4, layers - 1)

    def prefill_image(self, features: Tensor, attend: Attend) -> tuple[Tensor, Tensor]:
        """Runs the shared prefix. Returns the image tokens' evidence, and their keys, [layers, 64, kv heads, head]."""
        span = slice(self.prompts.image_start, self.prompts.image_start + self.tower.token_count)
        embedded = self._prefix.clone()
        embedded[span] = self.tower.tokens(regridded(features, self.tower.grid))
        _, probed = self.decoder.run_prefix(embedded, self._positions, attend, self._positions[span])
        assert probed is not None
        return self._at_depths(probed.hidden), probed.keys

    def image_evidence(self, patches: Sequence[Tensor], tokens: Tensor) -> ImageEvidence:
        """`patches` are the tower's stages, and `tokens` is from `prefill_image`."""
        return ImageEvidence(unit_stack([regridded(cells, self.tower.grid) for cells in patches]), tokens)

    def phrase_evidence(
        self, queries: Tensor, hidden: Tensor, image_keys: Tensor, words: Sequence[Tensor]
    ) -> PhraseEvidence:
        """For phrases about one image: two probes each, as `Probed` holds them, and their tokens' embeddings."""
        decoder = self.decoder
        grouped = queries.float().unflatten(2, (decoder.kv_heads, -1))
        scores = torch.einsum("lpkgd,ltkd->plkgt", grouped, image_keys.float()) * decoder.head_size**-0.5
        attention = scores.log_softmax(-1).clamp_(min=_MIN_LOG_ATTENTION)
        return PhraseEvidence(
            attention=attention.reshape(len(words), -1, self.tower.token_count),
            hidden=self._at_depths(hidden[:, 0::2]).transpose(0, 1),
            embedding=unit_stack([word.mean(0) for word in words]),
            presence=decoder.final_norm(hidden[-1, 1::2]) @ self._yes_less_no,
        )

    def _at_depths(self, hidden: Tensor) -> Tensor:
        return unit_stack([hidden[depth] for depth in self._depths])
