"""One box for one object: what a box that is kept does to the other boxes of its phrase.

One that overlaps it is dropped. One inside it is likely to be a part, as a spoon's bowl looks like a spoon, but is only
doubted, because a child in front of an adult is such a box too. A far smaller one is usually distant, and stays.
One round it is likely to hold the same object and more, and is doubted less.
"""

from torch import Tensor

from vision_decode.geometry.boxes import areas, pairwise_iou, pairwise_shared

SUPPRESS_IOU = 0.45
_PART_DOUBT, _GROUP_DOUBT = 1.5, 1.0  # in logits
_INSIDE = (0.75, 0.9)  # of the box's area: the doubt grows from none to full between these
_LARGE = (0.08, 0.16)  # the same, for its area over that of the box around it
_FILLED = (0.16, 0.25)  # the same, for the share of a box that the kept one inside it fills
_ROUNDS = 3


def suppression(kept: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """[…, n, 4] and […, m, 4] to twice […, n, m]: whether each of `kept` hides each box, and the logits it takes."""
    sizes, kept_sizes = areas(boxes).clamp(min=1e-9)[..., None, :], areas(kept).clamp(min=1e-9)[..., None]
    shared = pairwise_shared(kept, boxes)
    part = ramp(shared / sizes, *_INSIDE) * ramp(sizes / kept_sizes, *_LARGE)
    group = ramp(shared / kept_sizes, *_INSIDE) * ramp(kept_sizes / sizes, *_FILLED)
    return pairwise_iou(kept, boxes) > SUPPRESS_IOU, _PART_DOUBT * part + _GROUP_DOUBT * group


def one_for_an_object(boxes: Tensor, logits: Tensor) -> Tensor:
    """The scores of a whole list at once, with -1 for a hidden box. Boxes come best first. The host reads nothing."""
    kept, doubts = apart(boxes, SUPPRESS_IOU), suppression(boxes, boxes)[1].triu(1)
    return (logits - (doubts * kept[..., None]).amax(-2)).sigmoid().where(kept, -1.0)


def apart(boxes: Tensor, most: float) -> Tensor:
    """Whether each box, best first, has an IoU of at most that with every better one that is kept."""
    hides = (pairwise_iou(boxes, boxes) > most).triu(1)
    kept = ~hides.any(-2)
    for _ in range(_ROUNDS - 1):  # a hidden box hides no other
        kept = ~(hides & kept[..., None]).any(-2)
    return kept


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)
