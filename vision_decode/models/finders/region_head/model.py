"""The finder that comes with SmolVLM: the region head over OWL-ViT and DINOv2, with OWL-ViT alone for many tiles."""

from dataclasses import replace
from pathlib import Path

from vision_decode.device.precision import Placement
from vision_decode.errors import InvalidRequest, Unavailable
from vision_decode.models.answerers.smolvlm.backbone import Backbone
from vision_decode.models.dinov2 import Dinov2
from vision_decode.models.finders.owlvit.model import OwlVitFinder
from vision_decode.models.finders.owlvit.network import OwlVit
from vision_decode.models.finders.region_head.file import PACKAGED, check_companions, load_head, own_head
from vision_decode.models.finders.region_head.format_3.fusion import FusedHead
from vision_decode.models.finders.region_head.format_3.model import FusedFinder
from vision_decode.models.finders.region_head.pooling import FINER
from vision_decode.models.roles import OWN_FINDER


def load(
    source: str | Path, backbone: Backbone, given: Path | None, placement: Placement
) -> OwlVitFinder | FusedFinder | None:
    """None for a folder that has no head, and lacks the models that the packaged one reads."""
    own, tower = own_head(source, given), backbone.tower
    trained, share = load_head(own or PACKAGED), tower.seen_grid / tower.grid  # under 1 with `input_size`
    if isinstance(trained.head, FusedHead) and trained.head.base_model != backbone.identity:
        raise InvalidRequest(f"the region head {own} was trained on other weights than those of {source}")
    try:
        owlvit = OwlVit(source, placement)
        grid = round(owlvit.look.grid * FINER)
        dinov2 = Dinov2(source, round(grid * share), grid, placement)
        check_companions(trained, dinov2, owlvit)
    except (InvalidRequest, Unavailable):
        if own or not isinstance(source, Path):
            raise
        return None
    closer = OwlVitFinder(source, owlvit, placement, trained, owlvit.look.side)
    # One decoding of the image serves the answerer too. OWL-ViT's cells are coarse, so a small image gains from zoom.
    closer.info = info = replace(closer.info, image_side=tower.image_size)
    info = replace(info, name=OWN_FINDER, default_threshold=trained.threshold, closer_above=tower.image_size**2 // 2)
    if isinstance(trained.head, FusedHead):
        return FusedFinder(backbone, trained.head, dinov2, closer, replace(info, spells=True), placement)
    size = round(owlvit.look.grid * share) * owlvit.look.patch
    finder = OwlVitFinder(source, owlvit, placement, trained, size, dinov2)
    finder.info, finder.queries = info, closer.queries
    return finder
