"""The three roles that a model's parts play, and what the engine asks of each.

An answerer reads an image and writes text, a finder boxes what a phrase names, and a segmenter outlines what a box
holds. Stages and `forward` run on the device. The rest runs on callers' threads.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor

from vision_decode.device.passes import Pass, Stage
from vision_decode.device.recording import Recorder
from vision_decode.errors import InvalidRequest
from vision_decode.geometry.limits import Limits
from vision_decode.kv.attention import Attend
from vision_decode.kv.pages import KVShape
from vision_decode.models.answerers.calibration import Calibration
from vision_decode.tokens import Kind

ROLES = ("answerer", "finder", "segmenter")
OWN_FINDER = "region-head"  # the name of any finder that an answerer supplies


@dataclass(frozen=True)
class AnswererInfo:
    name: str = ""
    image_side: int | None = None  # detail beyond this many pixels a side is not used
    context: int = 0  # positions, the image's included
    prefix_length: int = 0  # positions that depend on the image alone; where that varies, a large image's
    prefix_causal: bool = True
    max_grid: int = 1  # tiles along a side of one prefix; over 1 it is a `Splitter`
    compiled: bool = False  # it runs on the CPU kernels, so its tokens are chosen by them too
    kv: KVShape = KVShape(0, 0, 0, torch.float32)  # noqa: RUF009
    calibration: Calibration = field(default_factory=Calibration)


@dataclass(frozen=True)
class FinderInfo:
    name: str
    default_threshold: float
    image_side: int | None = None  # of a `PassFinder`, as an answerer's
    spells: bool = False  # it is a `TokenFinder`, and otherwise a `PassFinder`
    head: str = ""  # the digest of the region head's file
    names: frozenset[str] = frozenset()  # what it was trained on
    only_names: bool = False  # it refuses any other
    reads_sentences: bool = True  # false if it knows only names, so that a description is taken apart
    points_from_masks: bool = False  # it has no better point of its own than a box's centre
    closer: "PassFinder | None" = field(default=None, repr=False)  # a quick one, for the tiles of `tiles="auto"`
    closer_above: int = 1024 * 512  # pixels of an image. Up to there a second look would cost more than it finds


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer  # text that spells a special token encodes as text
    size: int  # of the text logits, which may exceed the tokenizer's
    end_id: int
    banned_ids: tuple[int, ...] = ()  # never part of an answer
    leading_space: bool = False  # answers begin with a space that is not part of them
    silent_ids: tuple[int, ...] = ()  # special tokens that free text may hold: they are fed back, and print nothing


@dataclass(frozen=True)
class Prompt:
    """What follows the image prefix."""

    ids: Sequence[int]
    state: object = None  # the model's own record of the sequence, given back in every row
    stop_below: float = 0.5  # regions: the sequence ends when the belief in another object is no higher
    decodes_output: bool = True  # false if output tokens skip the decoder, and so need no KV


@dataclass(frozen=True)
class Turn:
    role: str  # system, user or assistant
    parts: Sequence[str | None]  # None stands for the conversation's next image


@dataclass(frozen=True)
class ChatPrompt:
    """A conversation, cut after its last image, or with none after its first token."""

    prefix: Sequence[int]  # the ids before the cut, one for each position
    pixels: object  # for `encode`. If the prefix is the usual one of a single image, the very object that it was given
    prompt: Prompt  # the rest, up to where the assistant begins
    resumable: bool = False  # the KV cache is all its state, so a turn may begin where the last one ended


@dataclass(frozen=True)
class Prefill:
    """Work on an image, cut into stages that the device runs in order between decode steps."""

    stages: Sequence[Stage]
    state: object = None
    region_stages: Sequence[Stage] = ()  # follow the others, once a box or a point is asked of the image


@dataclass(slots=True)  # not frozen, which would triple the cost of making one for each row of each step
class Row:
    kind: Kind  # of the token to be sampled next
    start: int  # its tokens are batch.tokens[start : start + count]
    count: int
    opening: bool  # they begin with the prompt
    state: object  # from its Prompt
    image: object  # from its Prefill
    position: int  # of its first token
    memory: dict[int, object]  # the sequence's own, for the model to keep what the KV cache does not


@dataclass(frozen=True)
class Batch:
    """One step's input. The tensors are on the device, and their values must not be read on the host."""

    rows: Sequence[Row]
    tokens: Tensor  # [tokens, 3] as in Token
    positions: Tensor  # [tokens]
    decoded: int  # tokens[:decoded] go through the decoder, and `attend` takes exactly those
    attend: Attend
    text_ends: Tensor  # the index of the last token of each text row, in row order
    region_ends: Tensor  # the same for the other rows
    hidden: Tensor | None = None  # a `Replayable` model's `decode` of tokens[:decoded], if that has already run


@dataclass(frozen=True)
class Logits:
    text: Tensor | None = None  # [text rows, vocabulary]
    region: Tensor | None = None  # [region rows, 2, BINS] x or y then unused; or width then height
    proceed: Tensor | None = None  # [region rows] at X, the logit of another object against stopping


class Answerer(Protocol):
    """Has a decoder, which the engine runs step by step."""

    info: AnswererInfo
    vocabulary: Vocabulary

    def pixels(self, image: Image.Image) -> object:
        """The image as `encode` takes it. Where prefixes vary in length, it has the attribute `prefix_length`."""

    def encode(self, pixels: object, attend: Attend) -> Prefill:
        """Only plans the work, on the loop's thread. Its stages run the prefix through `attend`, once a layer."""

    def forward(self, batch: Batch) -> Logits:
        """May be cut short inside `attend`, and may be given the same tokens again afterwards."""

    def query_prompt(self, question: str) -> Prompt: ...

    def caption_prompt(self, length: str) -> Prompt: ...

    def load_finder(self, head: Path | None) -> "Finder | None":
        """The finder that this answerer supplies, if any. It is not called where another was chosen."""


class Splitter(Answerer, Protocol):
    """Reads print from one prefix that holds several tiles. Only text can be asked of that."""

    def split(self, image: Image.Image, rows: int, columns: int) -> tuple[object, int]:
        """The pixels for `encode`, and the length of their prefix."""


@runtime_checkable
class Chatter(Protocol):
    """An answerer that has a chat template. Any other takes only one question about one image."""

    def chat_prompt(self, turns: Sequence[Turn], pixels: Sequence[Any]) -> ChatPrompt:
        """`pixels` has each image as `pixels` made it. Text that spells a special token must stay text."""


class Finder(Protocol):
    """It only offers candidates. Limits, the threshold and repeats are left to `Selection`."""

    info: FinderInfo


class PassFinder(Finder, Protocol):
    """Needs no tokens, and so works beside any answerer or none."""

    def find(self, picture: Image.Image, phrases: Sequence[str]) -> Pass:
        """Its result is corners [phrases, candidates, 4] and scores [phrases, candidates], one for an object."""


class TokenFinder(Finder, Protocol):
    """Has the answerer that supplied it spell each object as an x, a y and a size."""

    def region_prompt(self, phrase: str, *, sized: bool, limits: Limits, threshold: float) -> Prompt: ...


class NoFinder:
    """Beside an answerer for which none could be had, so that records of text alone are still extracted."""

    info = FinderInfo("", 0.5, reads_sentences=False)

    def find(self, picture: Image.Image, phrases: Sequence[str]) -> Pass:
        raise InvalidRequest(f"this model has no finder to look for {phrases[0]!r}; give it one, such as owlvit-b32")


class SeenPicture(Protocol):
    def masks(self, places: Sequence[Sequence[float]]) -> Pass:
        """For some boxes or some points. Only the first such pass pays for encoding the picture.

        Its result is logits [objects, y, x] on a square grid that spans the picture, the IoU expected of each mask,
        and logits that are high only where every reading of the prompt has the object.
        """


class MaskModel(Protocol):
    side: int  # detail beyond this many pixels a side is not used

    def see(self, picture: Image.Image) -> SeenPicture: ...


class Segmenter(Protocol):
    """Costs nothing until a request needs it."""

    name: str

    def load(self) -> Future[MaskModel]: ...


@dataclass(eq=False)
class Roles:
    """What an engine runs."""

    name: str  # of the model that was asked for
    answerer: Answerer | None = None
    finder: Finder = field(default_factory=NoFinder)
    segmenter: Segmenter | None = None
    swapped: tuple[str, ...] = ()  # the roles that were given in place of that model's own
    lesson_finder: Callable[[], Future[Any]] | None = None  # loads a `LessonFinder`, once

    @property
    def role_names(self) -> dict[str, str]:
        answerer = self.answerer.info.name if self.answerer else ""
        return dict(zip(ROLES, (answerer, self.finder.info.name, getattr(self.segmenter, "name", "")), strict=True))

    @property
    def tasks(self) -> list[str]:
        answers, finds, outlines = map(bool, self.role_names.values())
        return (
            ["detect", "point"] * finds
            + ["segment"] * (finds and outlines)
            + ["learn"] * (finds and self.lesson_finder is not None)
            + ["query", "caption", "extract", "chat"] * answers
        )


@runtime_checkable
class Recordable(Protocol):
    """An answerer with towers of a fixed shape. Optional, as `Replayable` is."""

    def record(self, recorder: Recorder) -> None:
        """Called on a GPU, at load. Afterwards several images are planned at a time, so that they share a batch."""


@runtime_checkable
class Replayable(Protocol):
    """An answerer whose decoder a GPU can record once and replay. Without it every step is launched op by op."""

    def decode(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """Hidden states [tokens, width], from these tensors and the weights alone: a replay runs no Python.

        It is replayed unless a row opens whose prompt has a `state`. `forward` then finds the result in
        `batch.hidden`, which it must not keep.
        """
