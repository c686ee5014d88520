"""The finder for a head of format 3, which reads SmolVLM's attention and DINOv2, and is fused with OWL-ViT.

It has no forward pass of its own. SmolVLM's runs each phrase's prompt, and then takes the boxes from here as tokens.
"""

import dataclasses
from collections import defaultdict
from dataclasses import dataclass, field
from typing import cast

import torch
from torch import Tensor

from vision_decode.device.passes import Stage
from vision_decode.device.precision import Placement, fastest_float
from vision_decode.device.transfer import to_device
from vision_decode.geometry.limits import Limits
from vision_decode.language.nouns import as_asked
from vision_decode.models.answerers.smolvlm.backbone import Backbone
from vision_decode.models.answerers.smolvlm.decoder import Probed
from vision_decode.models.answerers.smolvlm.prompts import PhrasePrompt
from vision_decode.models.dinov2 import Dinov2
from vision_decode.models.finders.owlvit.model import OwlVitFinder
from vision_decode.models.finders.owlvit.network import Sighting
from vision_decode.models.finders.region_head.format_3.fusion import FusedHead, Opinion
from vision_decode.models.finders.region_head.format_3.network import SceneFeatures
from vision_decode.models.finders.region_head.format_3.spelling import Spelling
from vision_decode.models.finders.region_head.network import calibrated
from vision_decode.models.roles import FinderInfo, Prompt, Row


@dataclass(eq=False)
class ImageState:
    """SmolVLM's prefill gives the first four."""

    pixels: Tensor
    patches: list[Tensor] = field(default_factory=list)  # until the first phrase needs them
    tokens: Tensor | None = None
    keys: Tensor | None = None
    scene: SceneFeatures | None = None
    sighting: Sighting | None = None


@dataclass(eq=False)
class _PhraseState:
    prompt: PhrasePrompt
    text: str
    name: int
    sized: bool
    limits: Limits
    search: Spelling | None = None


class FusedFinder:
    def __init__(
        self,
        backbone: Backbone,
        head: FusedHead,
        dinov2: Dinov2,
        closer: OwlVitFinder,
        info: FinderInfo,
        placement: Placement,
    ) -> None:
        self._backbone, self._head, self._dinov2, self._closer, self.info = backbone, head, dinov2, closer, info
        self._device, self._names = placement.device, {name: index for index, name in enumerate(head.shape.names)}
        on_cpu = self._device.type == "cpu" and placement.name != "float32"
        self._in_bfloat16 = on_cpu and fastest_float(self._device) == torch.bfloat16

    def stages(self, image: ImageState) -> list[Stage]:
        """They follow the prefill, once a box or a point is asked of the image."""
        *looking, last = self._closer.owlvit.look.stages(image.pixels)

        def sight() -> None:
            image.sighting = cast(Sighting, last()).without_states()

        def read_scene() -> None:
            cells = self._dinov2(to_device(image.pixels, self._device))
            evidence = self._backbone.image_evidence(image.patches, cast(Tensor, image.tokens))
            image.scene = self._head.scene(dataclasses.replace(evidence, dinov2=cells), in_bfloat16=self._in_bfloat16)
            image.patches.clear()

        return [*looking, sight, read_scene]

    def region_prompt(self, phrase: str, *, sized: bool, limits: Limits, threshold: float) -> Prompt:
        asked = as_asked(phrase, self._names)
        prompt = self._backbone.prompts.phrase(asked)
        state = _PhraseState(prompt, asked, self._names.get(asked, -1), sized, limits)
        return Prompt(prompt.tokens, state, stop_below=threshold, decodes_output=False)

    def probes(self, opening: list[Row]) -> Tensor:
        """The tokens of the batch that `start` reads."""
        return self._indices([row.start + probe for row in opening for probe in _phrase(row).prompt.probes])

    def start(self, opening: list[Row], probed: Probed, embedded: Tensor) -> None:
        """Scores every candidate for these rows, whose prompts have just run."""
        by_image: defaultdict[ImageState, list[int]] = defaultdict(list)
        for index, row in enumerate(opening):
            by_image[cast(ImageState, row.image)].append(index)
        for image, indices in by_image.items():
            assert image.keys is not None and image.scene and image.sighting  # noqa: PT018
            starts, states = [opening[n].start for n in indices], [_phrase(opening[n]) for n in indices]
            probes = self._indices([2 * index + probe for index in indices for probe in (0, 1)])
            words = [embedded[at + s.prompt.start : at + s.prompt.end] for at, s in zip(starts, states, strict=True)]
            phrases = self._backbone.phrase_evidence(
                probed.queries[:, probes], probed.hidden[:, probes], image.keys, words
            )
            names, head = self._indices([state.name for state in states]), self._head
            logits = calibrated(head.score(image.scene, phrases, names), names, head.calibration)
            opinion = Opinion(image.scene.boxes, logits, phrases.presence, names)
            queries = self._closer.queries_of([state.text for state in states])
            scored = head.arbiter(head.arbiter.ballot(opinion, image.sighting, queries))
            for state, boxes, scores in zip(states, *scored, strict=True):
                state.search = Spelling(boxes, scores, state.limits)

    def logits(self, row: Row, tokens: Tensor) -> Tensor:
        """[2, BINS], for the row's next token. `tokens` are the batch's."""
        state = _phrase(row)
        assert state.search
        if not row.opening:
            state.search.advance(row.kind, tokens[row.start, 1], sized=state.sized)
        return state.search.logits(row.kind)

    def _indices(self, values: list[int]) -> Tensor:
        return to_device(torch.tensor(values), self._device)


def _phrase(row: Row) -> _PhraseState:
    return cast(_PhraseState, row.state)
