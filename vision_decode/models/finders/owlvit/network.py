"""OWL-ViT, frozen: an open-vocabulary detector. Its image tower runs once an image, and its text tower for a phrase."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from torch import Tensor

from vision_decode.device.precision import Placement
from vision_decode.device.transfer import to_device
from vision_decode.models.checkpoints import fingerprint, folder_of, reading_checkpoint
from vision_decode.models.layers import Linear, feed_forward
from vision_decode.models.packed import kept_packed
from vision_decode.models.towers import PatchEmbedding, TowerBlock, joined, resized_tile, stored_norm

REPO = "google/owlvit-base-patch32"
SUBFOLDER = "owlvit-base-patch32"
FILES = ("config.json", "model.safetensors", "vocab.json", "merges.txt", "tokenizer_config.json")
MEAN, DEVIATION = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_QUICK_GELU = 1.702  # CLIP's activation is x·sigmoid(1.702x): a SiLU, once the weights around it are scaled
MODESTY = 2.0  # its logits are too low by about this much
_STAGES = 3
_OPENING, _CLOSING, _PADDING = "<|startoftext|>", "<|endoftext|>", "!"
_PIECE = r"'(?:[stmd]|re|ve|ll)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"  # a contraction, a word, one digit, or punctuation


@dataclass(frozen=True)
class Sighting:
    """A box for every cell, and what scores it against a phrase."""

    boxes: Tensor  # [cells, 4] corners
    keys: Tensor  # [cells, query width]
    offsets: Tensor  # [cells]
    states: Tensor  # [cells, width] what the boxes and the keys were read from

    def without_states(self) -> "Sighting":
        """To keep, since they are most of its memory."""
        return dataclasses.replace(self, states=self.states.new_zeros(0))

    def logits(self, queries: Tensor) -> Tensor:
        return queries @ self.keys.T + self.offsets

    def corrected_logits(self, queries: Tensor, corrections: Tensor) -> Tensor:
        """`corrections` are what training added to each query and, last, to its logits."""
        return self.logits(queries + corrections[:, :-1]) + corrections[:, -1:] + MODESTY


class _Settings(dict[str, Any]):
    """Of config.json. transformers, which would read it too, takes seconds and much memory to import."""

    def __getattr__(self, name: str) -> Any:
        return self[name]


def _block(weights: Mapping[str, Tensor], prefix: str, config: Any, placement: Placement) -> TowerBlock:
    norms = [stored_norm(weights, f"{prefix}layer_norm{number}", config, placement) for number in (1, 2)]
    (up, up_bias), (down, down_bias) = (joined(weights, f"{prefix}mlp.fc{number}") for number in (1, 2))
    qkv = joined(weights, *(f"{prefix}self_attn.{name}_proj" for name in "qkv"))
    return TowerBlock(
        qkv=Linear(*qkv, placement, norm=norms[0], mixed=True),
        out=Linear(*joined(weights, prefix + "self_attn.out_proj"), placement),
        fc1=Linear(up * _QUICK_GELU, up_bias * _QUICK_GELU, placement, norm=norms[1], mixed=True),
        fc2=Linear(down / _QUICK_GELU, down_bias, placement),
        heads=config.num_attention_heads,
        activation="silu",
    )


class _Centred:
    """A layer over cells that have much in common. In int8 their mean goes apart, so that the rest rounds finely."""

    def __init__(self, weight: Tensor, bias: Tensor, placement: Placement) -> None:
        self._exact = Linear(weight, bias, dataclasses.replace(placement, int8=False))
        self._rough = Linear(weight, None, placement, fine=True) if placement.int8 else None

    def __call__(self, x: Tensor) -> Tensor:
        return self._rough(x - (mean := x.mean(0))).add_(self._exact(mean)) if self._rough else self._exact(x)


class OwlVit:
    def __init__(self, beside: str | Path | None, placement: Placement, source: str | Path = REPO) -> None:
        """`beside` is the source of the answerer that it serves, if any."""
        self._read(folder_of(source, FILES, beside), placement)

    @kept_packed
    def _read(self, folder: Path, placement: Placement) -> None:
        with reading_checkpoint(folder, "OWL-ViT"):
            config = json.loads((folder / "config.json").read_bytes(), object_hook=_Settings)
            weights = load_file(folder / "model.safetensors")
            self.look = _ImageTower(weights, config.vision_config, placement)
            self.queries = _TextTower(weights, config.text_config, placement)
            self._tokenizer = read_tokenizer(folder)
        self.identity = fingerprint(weights["class_head.dense0.weight"])
        self.query_width: int = config.text_config.hidden_size
        self._longest: int = config.text_config.max_position_embeddings

    def tokens(self, phrase: str) -> list[int]:
        """A long phrase loses its last words. The closing token stays, since the query is read there."""
        *words, closing = self._tokenizer.encode(phrase).ids
        return [*words[: self._longest - 1], closing]


class _ImageTower:
    def __init__(self, weights: Mapping[str, Tensor], config: Any, placement: Placement) -> None:
        prefix, grid = "owlvit.vision_model.", config.image_size // config.patch_size
        kernel, table = (weights[f"{prefix}embeddings.{part}_embedding.weight"] for part in ("patch", "position"))
        self._class_token = placement.exact(weights[prefix + "embeddings.class_embedding"] + table[0])
        self._embed = PatchEmbedding(kernel, None, table[1:], grid, placement, (MEAN, DEVIATION))
        self._blocks = _blocks(weights, prefix, config, placement)
        self._norm_in, self._norm_out, self._norm_merged = (
            stored_norm(weights, name, config, placement)
            for name in (prefix + "pre_layernorm", prefix + "post_layernorm", "layer_norm")
        )
        exact = dataclasses.replace(placement, dtype=torch.float32)  # 16 bits are too few for coordinates
        self._box = [_Centred(*joined(weights, f"box_head.dense{index}"), exact) for index in range(3)]
        parts = (f"class_head.{name}" for name in ("dense0", "logit_shift", "logit_scale"))
        self._key = _Centred(*joined(weights, *parts), exact)
        ends = torch.arange(1, grid + 1) / grid
        cells = F.pad(torch.cartesian_prod(ends, ends).flip(1), (0, 2), value=1 / grid)
        self._cell_logits = placement.exact(((cells + 1e-4) / (1 - cells + 1e-4)).log()).view(grid, grid, 4)
        self.grid: int = grid
        self.patch: int = config.patch_size
        self.side = self.grid * self.patch

    def __call__(self, pixels: Tensor) -> Sighting:
        return self.of_each([pixels])[0]

    def of_each(self, tiles: Iterable[Tensor]) -> list[Sighting]:
        x = torch.stack([self._tokens(tile, as_it_is=False) for tile in tiles])
        for block in self._blocks:
            block.update(x.squeeze(0))
        return [self._sight(tokens, self.grid, self.grid) for tokens in x]

    def stages(self, pixels: Tensor, *, as_it_is: bool = False) -> list[Callable[[], object]]:
        """Run in order, the last returns a `Sighting`. `pixels` is uint8 [y, x, rgb], on any device.

        A square tile is enlarged to the full grid, and its last cell gives way to the class token, which keeps the rows
        a round number. With `as_it_is` the sides are whole patches, and all of them are seen, as the top
        left corner of the grid. That is far more accurate than a position table shrunk to fit.
        """
        rows, columns = (side // self.patch if as_it_is else self.grid for side in pixels.shape[:2])
        tokens: list[Tensor] = []

        def run(stage: int) -> Sighting | None:
            if stage == 0:
                tokens.append(self._tokens(pixels, as_it_is=as_it_is))
            count = len(self._blocks)
            for block in self._blocks[count * stage // _STAGES : count * (stage + 1) // _STAGES]:
                block.update(tokens[0])
            return self._sight(tokens.pop(), rows, columns) if stage == _STAGES - 1 else None

        return [partial(run, stage) for stage in range(_STAGES)]

    def _tokens(self, pixels: Tensor, *, as_it_is: bool) -> Tensor:
        pixels = to_device(pixels, self._class_token.device)
        patches = self._embed(pixels if as_it_is else resized_tile(pixels, self.side).clamp(0, 255))
        return self._norm_in(torch.cat([patches if as_it_is else patches[:-1], self._class_token[None]]))

    def _sight(self, tokens: Tensor, rows: int, columns: int) -> Sighting:
        x = self._norm_out(tokens)
        x = self._norm_merged(x[:-1] * x[-1])
        first, second, last = self._box
        anchors = self._cell_logits[:rows, :columns].flatten(0, 1)[: len(x)]
        centres, sizes = (last(F.gelu(second(F.gelu(first(x))))) + anchors).sigmoid().chunk(2, dim=1)
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1)
        corners[:, 0::2] *= self.grid / columns
        corners[:, 1::2] *= self.grid / rows
        key = self._key(x)
        scale = F.elu(key[:, -1]) + 1
        return Sighting(corners.clamp(0, 1), F.normalize(key[:, :-2], dim=1) * scale[:, None], key[:, -2] * scale, x)


class _TextTower:
    def __init__(self, weights: Mapping[str, Tensor], config: Any, placement: Placement) -> None:
        prefix = "owlvit.text_model."
        self._words = weights[prefix + "embeddings.token_embedding.weight"].to(placement.device, torch.half, copy=True)
        self._positions = placement.exact(weights[prefix + "embeddings.position_embedding.weight"])
        self._blocks = _blocks(weights, prefix, config, placement)
        norm = stored_norm(weights, prefix + "final_layer_norm", config, placement)
        self._project = Linear(weights["owlvit.text_projection.weight"], None, placement, norm=norm)

    def __call__(self, phrases: Sequence[list[int]]) -> Tensor:
        """From each phrase's tokens to [phrases, query width], of unit length."""
        longest, device = max(map(len, phrases)), self._words.device
        padded = torch.tensor([tokens + [0] * (longest - len(tokens)) for tokens in phrases])
        closing = torch.tensor([row * longest + len(tokens) - 1 for row, tokens in enumerate(phrases)])
        x = self._words[to_device(padded, device)] + self._positions[:longest]
        for block in self._blocks:
            q, k, v = block.qkv(x).unflatten(2, (3, block.heads, -1)).permute(2, 0, 3, 1, 4)
            block.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2), add_to=x)
            feed_forward(block.fc1, block.fc2, x, block.activation)
        return F.normalize(self._project(x.flatten(0, 1)[to_device(closing, device)]).float(), dim=1)


def _blocks(weights: Mapping[str, Tensor], prefix: str, config: Any, placement: Placement) -> list[TowerBlock]:
    return [_block(weights, f"{prefix}encoder.layers.{n}.", config, placement) for n in range(config.num_hidden_layers)]


def read_tokenizer(folder: Path) -> Tokenizer:
    """CLIP's, from its vocabulary and its merges."""
    try:
        words = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"), end_of_word_suffix="</w>")
    except Exception as error:  # the library has no class of its own
        raise ValueError(f"its vocab.json or merges.txt is missing or damaged: {error}") from error
    tokenizer = Tokenizer(words)
    tokenizer.add_special_tokens([_OPENING, _CLOSING, _PADDING])
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    pieces = pre_tokenizers.Split(Regex(_PIECE), "removed", invert=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pieces, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    ends = [(token, tokenizer.token_to_id(token)) for token in (_OPENING, _CLOSING)]
    tokenizer.post_processor = processors.TemplateProcessing(f"{_OPENING} $A {_CLOSING}", special_tokens=ends)
    return tokenizer
