"""Any detector that transformers has, as a finder. A family's own code is how it is asked, and where its scores are."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from torch import Tensor, nn

from vision_decode.device.passes import Pass
from vision_decode.device.precision import Placement
from vision_decode.device.transfer import to_device
from vision_decode.errors import InvalidRequest
from vision_decode.language.nouns import SYNONYMS, canonical_phrase, trained_name
from vision_decode.models.checkpoints import folder_of
from vision_decode.models.finders.suppression import one_for_an_object
from vision_decode.models.layers import Linear
from vision_decode.models.modules import FILES as FILES
from vision_decode.models.modules import TOWER_ATTENTION, files_of, load_model, reading_pretrained, to_int8
from vision_decode.models.registry import ModelOptions
from vision_decode.models.roles import FinderInfo
from vision_decode.recent import Recent

Found = tuple[Tensor, Tensor]  # corners [phrases, candidates, 4] and scores [phrases, candidates]
Inputs = dict[str, Any]

_KEPT_OUTPUTS = 32
_MOST_CANDIDATES = 300
_LONGEST_SHAPE = 8  # a longer strip is stretched, since a processor would shrink it to nothing
_INT8_ATTENTION = ("detr", "owlvit", "owlv2")  # the towers on which real weights showed no loss from it
_IN_FLOATS = r"decoder|head|embed|classifier|predictor|scoring"  # small, and they give the coordinates
# COCO numbers 91 classes and labels 80. Some checkpoints name the others, though they never saw one.
_COCO_UNLABELLED = {12: "street sign", 26: "hat", 29: "shoe", 30: "eye glasses", 45: "plate", 66: "mirror"}
_COCO_UNLABELLED |= {68: "window", 69: "desk", 71: "door", 83: "blender"}
# The names of a convolution and of the batch norm that follows it, within one module.
_FOLLOWED_BY = {"conv": "norm", "convolution": "normalization", "conv1": "bn1", "conv2": "bn2", "conv3": "bn3"}


def load(source: str | Path, placement: Placement, options: ModelOptions) -> "Detector":
    for option in ("head", "max_crops", "input_size"):
        if getattr(options, option) is not None:
            raise InvalidRequest(f"{source} takes no {option}; it runs as its own files say")
    folder = folder_of(source, files_of(source, options.beside), options.beside)
    family = _OPEN_FAMILIES.get(transformers.PreTrainedConfig.get_config_dict(folder)[0]["model_type"], FixedClasses)
    # Coordinates pass through every layer of a decoder, and 16 bits are too few for them.
    return family(source, folder, replace(placement, dtype=torch.float32))


class Detector:
    model_class = "AutoModelForZeroShotObjectDetection"
    threshold = 0.3
    room: float = math.inf  # bytes of phrases in one forward pass
    repeats_boxes = False  # it was not trained to give an object just one

    def __init__(self, source: str | Path, folder: Path, placement: Placement) -> None:
        self._device = placement.device
        with reading_pretrained(source):
            self._processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        self._model = load_model(getattr(transformers, self.model_class), folder, placement, source)
        if placement.int8:
            if self._model.config.model_type in _INT8_ATTENTION:
                with reading_pretrained(source):
                    self._model.set_attn_implementation(TOWER_ATTENTION)
            to_int8(self._model, _IN_FLOATS)
            _convolve_in_int8(self._model, placement)
        self._outputs = Recent[object, Found](_KEPT_OUTPUTS)
        size = {key: side for key, side in dict(self._processor.size).items() if side}
        side = size.get("shortest_edge") or max(size.values())
        self.info = FinderInfo(str(source), self.threshold, side, reads_sentences=False, closer=self)
        self._read_language(folder)

    def _read_language(self, folder: Path) -> None:
        with reading_pretrained(self.info.name):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):  # transformers makes one up
            raise InvalidRequest(f"{self.info.name} lacks its tokenizer's files; save the processor beside the model")

    def find(self, picture: Image.Image, phrases: Sequence[str]) -> Pass:
        return self._pass(picture, _groups([canonical_phrase(phrase) for phrase in phrases], self.room))

    def _pass(self, picture: Image.Image, groups: Sequence[tuple[str, ...]], mix: Tensor | None = None) -> Pass:
        least = max(max(picture.size) // _LONGEST_SHAPE, 4)
        picture = picture.resize((max(picture.width, least), max(picture.height, least)))
        digest = hashlib.sha256(picture.tobytes()).digest(), picture.size
        image = dict(self._processor(picture, return_tensors="pt"))
        scale, parts = torch.tensor(self._canvas(picture, image) * 2), list[Found]()

        def run(texts: tuple[str, ...]) -> None:
            found = self._outputs.get((digest, texts)) or self._detect(image, texts)
            parts.append(self._outputs.keep((digest, texts), found))

        def gather() -> Found:
            corners, scores = map(torch.cat, zip(*parts, strict=True))
            if mix is not None:
                corners, scores = corners[:1].expand(len(mix), -1, -1), to_device(mix, self._device) @ scores
            scores, best = scores.clamp(max=1).topk(min(_MOST_CANDIDATES, scores.shape[1]))
            corners = (corners.take_along_dim(best[..., None], 1) * to_device(scale, self._device)).clamp(0, 1)
            return corners, one_for_an_object(corners, scores.logit(1e-7)) if self.repeats_boxes else scores

        return Pass(*(partial(run, texts) for texts in groups), gather)

    def _canvas(self, picture: Image.Image, image: Inputs) -> tuple[float, float]:
        """The size of what the model sees, over the picture's. Padding counts, as it does for training labels."""
        if (mask := image.get("pixel_mask")) is None:
            return 1.0, 1.0
        return 1 / float(mask[0, 0].float().mean()), 1 / float(mask[0, :, 0].float().mean())

    def _detect(self, image: Inputs, texts: tuple[str, ...]) -> Found:
        raise NotImplementedError

    def _tokens(self, texts: Sequence[str], length: int, prefix: str = "") -> Inputs:
        tokens = self._tokenizer(
            [*texts], padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        return {prefix + name: tokens[name] for name in ("input_ids", "attention_mask")}

    def _sent(self, **inputs: Tensor) -> Inputs:
        return {name: to_device(value, self._device) for name, value in inputs.items()}


class FixedClasses(Detector):
    """DETR and its kin, which score every class at once and take no text."""

    model_class, threshold = "AutoModelForObjectDetection", 0.5

    def _read_language(self, folder: Path) -> None:
        config = self._model.config
        if not any(hasattr(config, name) for name in ("num_queries", "num_detection_tokens")):
            raise InvalidRequest(f"{self.info.name} is a {config.model_type!r} model, which gives no boxes of classes")
        labels = {index: canonical_phrase(label.replace("_", " ")) for index, label in config.id2label.items()}
        unlabelled = _COCO_UNLABELLED if _COCO_UNLABELLED.items() <= labels.items() else {}
        classes = defaultdict(list)
        for index, label in sorted(labels.items()):
            if label != "n/a" and index not in unlabelled:
                classes[label].append(index)
        self._labels = ", ".join(sorted(classes))
        # A checkpoint's `sofa` is also `couch`, unless it has both.
        self._classes = {SYNONYMS[label]: own for label, own in classes.items() if label in SYNONYMS} | classes
        self.info = replace(self.info, names=frozenset(self._classes), only_names=True)

    def find(self, picture: Image.Image, phrases: Sequence[str]) -> Pass:
        mix = torch.zeros(len(phrases), self._model.config.num_labels)
        for row, phrase in zip(mix, phrases, strict=True):
            if (name := trained_name(phrase.replace("_", " "), self._classes)) is None:
                raise InvalidRequest(
                    f"{self.info.name} cannot look for {phrase!r}. Use a finder that takes any name, such as "
                    f"owlvit-b32, or one of its own: {self._labels}"
                )
            row[self._classes[name]] = 1
        return self._pass(picture, [()], mix)

    def _detect(self, image: Inputs, texts: tuple[str, ...]) -> Found:
        output, count = self._model(**self._sent(**image)), self._model.config.num_labels
        logits = output.logits[0]  # one more than the classes stands for no object
        return _found(output.pred_boxes, logits.softmax(-1)[:, :count] if logits.shape[1] > count else logits.sigmoid())


class Owl(Detector):
    threshold, repeats_boxes = 0.1, True

    def _canvas(self, picture: Image.Image, image: Inputs) -> tuple[float, float]:
        if not getattr(self._processor, "do_pad", False):
            return 1.0, 1.0
        return max(picture.size) / picture.width, max(picture.size) / picture.height  # OWLv2 pads to a square

    def _detect(self, image: Inputs, texts: tuple[str, ...]) -> Found:
        tokens = self._tokens(texts, self._model.config.text_config.max_position_embeddings)
        output = self._model(**self._sent(**image, **tokens))
        return _found(output.pred_boxes, output.logits[0].sigmoid())


class GroundingDino(Detector):
    """It reads the phrases as one text, and scores a box against each token of that. LLMDet is one too."""

    threshold, room = 0.25, 250

    def _detect(self, image: Inputs, texts: tuple[str, ...]) -> Found:
        text, length = "".join(f"{each}. " for each in texts), self._model.config.max_text_len
        tokens = self._tokenizer(text, truncation=True, max_length=length, return_offsets_mapping=True)
        spans = torch.tensor(tokens.pop("offset_mapping"))
        ends = torch.tensor([len(each) + 2 for each in texts]).cumsum(0)[:, None]
        starts = F.pad(ends[:-1], (0, 0, 1, 0))
        own = (spans[:, 0] >= starts) & (spans[:, 1] <= ends - 2) & (spans[:, 1] > 0)  # [phrases, tokens]
        output = self._model(**self._sent(**image, **{name: torch.tensor([ids]) for name, ids in tokens.items()}))
        beliefs = output.logits[0, :, None, : len(spans)].sigmoid()
        return _found(output.pred_boxes, (beliefs * to_device(own, self._device)).amax(-1))


class OmDetTurbo(Detector):
    room, repeats_boxes = 200, True

    def _detect(self, image: Inputs, texts: tuple[str, ...]) -> Found:
        tokens = self._tokens(texts, 77, "classes_") | self._tokens([f"Detect {', '.join(texts)}."], 77, "tasks_")
        tokens |= {"classes_structure": torch.tensor([len(texts)]), "pixel_values": image["pixel_values"]}
        output = self._model(**self._sent(**tokens))
        return _found(output.decoder_coord_logits, output.decoder_class_logits[0].sigmoid())


class Sam3(Detector):
    """It takes one phrase at a time, and they share one encoding of the image."""

    model_class, room = "Sam3Model", 0

    def _detect(self, image: Inputs, texts: tuple[str, ...]) -> Found:
        if "encoded" not in image:
            image["encoded"] = self._model.get_vision_features(to_device(image["pixel_values"], self._device))
        output = self._model(vision_embeds=image["encoded"], **self._sent(**self._tokens(texts, 32)))
        return output.pred_boxes, output.pred_logits.sigmoid() * output.presence_logits.sigmoid()


_OPEN_FAMILIES: dict[str, type[Detector]] = {
    "owlvit": Owl,
    "owlv2": Owl,
    "grounding-dino": GroundingDino,
    "mm-grounding-dino": GroundingDino,
    "omdet-turbo": OmDetTurbo,
    "sam3": Sam3,
    "sam3_video": Sam3,
}


def _groups(texts: Sequence[str], room: float) -> list[tuple[str, ...]]:
    """In order. A token is at least a byte, so a group of `room` bytes fits as many tokens."""
    groups: list[tuple[str, ...]] = []
    for text in texts:
        fits = groups and len(". ".join((*groups[-1], text)).encode()) <= room
        groups.append((*groups.pop(), text) if fits else (text,))
    return groups


def _found(boxes: Tensor, scores: Tensor) -> Found:
    """From centres and sizes [1, candidates, 4], and scores [candidates, phrases]."""
    centres, sizes = boxes.chunk(2, dim=-1)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1).expand(scores.shape[1], -1, -1), scores.T


def _convolve_in_int8(model: nn.Module, placement: Placement) -> None:
    """Each convolution takes in the batch norm after it. Those of a dense grid become products."""
    for parent in list(model.modules()):
        for name, norm_name in (({"0": "1"} if type(parent) is nn.Sequential else {}) | _FOLLOWED_BY).items():
            conv, norm = getattr(parent, name, None), getattr(parent, norm_name, None)
            if type(conv) is not nn.Conv2d or norm is None or not type(norm).__name__.endswith("BatchNorm2d"):
                continue
            statistics = norm.running_mean, norm.running_var, getattr(norm, "eps", 1e-5), norm.weight, norm.bias
            conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
            setattr(parent, norm_name, nn.Identity())
            plain = (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros")
            if plain and conv.in_channels >= 64 and not isinstance(conv.padding, str):
                setattr(parent, name, _Int8Convolution(conv, placement))


class _Int8Convolution(nn.Module):
    def __init__(self, conv: nn.Conv2d, placement: Placement) -> None:
        super().__init__()
        self._product = Linear(conv.weight.detach().permute(0, 2, 3, 1).flatten(1), conv.bias, placement)
        self._windows = tuple(zip(conv.kernel_size, conv.stride, strict=True))
        self._padding = (0, 0, *(int(conv.padding[axis]) for axis in (1, 1, 0, 0)))

    def forward(self, x: Tensor) -> Tensor:
        """The result has its channels last in memory, which spares the next one a copy."""
        x = x.permute(0, 2, 3, 1)
        x = F.pad(x, self._padding) if any(self._padding) else x
        patches = x.unfold(1, *self._windows[0]).unfold(2, *self._windows[1])
        return self._product(patches.permute(0, 1, 2, 4, 5, 3).flatten(3)).permute(0, 3, 1, 2)
