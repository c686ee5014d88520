"""How an answerer is best asked, how it leans, and how its beliefs become chances."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

_LEAST_DOUBT = 1e-7  # below this a float32 belief is 1


def chance_of(log_odds: float) -> float:
    return 1 / (1 + math.exp(-max(log_odds, -50)))


def log_odds_of(chance: float) -> float:
    return math.log(max(chance, _LEAST_DOUBT) / max(1 - chance, _LEAST_DOUBT))


@dataclass(frozen=True)
class Calibration:
    """The defaults take a model at its word."""

    briefly: str = "\nAnswer with a single word or phrase."
    yes_or_no: str = " Answer yes or no."
    strict_leaning: float = 0.0  # log-odds by which `yes_or_no` makes it lean to no about a part of an image
    bare_leaning: float | None = None  # added to the mean with and without `yes_or_no`, if it is asked both ways
    doubted_below: float = 0.6  # a value that it reads with less belief may be one that the image lacks
    # For each kind of step, the slope and the offset from the log-odds of its belief to those of being right.
    fits: Mapping[str, tuple[float, float]] = field(default_factory=dict, hash=False)

    def chance(self, kind: str, belief: float) -> float:
        if kind not in self.fits:
            return belief
        slope, offset = self.fits[kind]
        return chance_of(slope * log_odds_of(belief) + offset)


_SMOLVLM = Calibration("\nGive a very brief answer.", strict_leaning=1.4, bare_leaning=0.5)
# By the decoder's width. `benchmarks/records.py fit` gives these.
_SMOLVLM_FITS = {
    576: {
        "ask": (0.63, 0.12),
        "choose": (0.55, -0.21),
        "count": (1.0, 0.31),
        "find": (1.95, 0.71),
        "none": (0.8, -0.41),
        "print": (0.73, 0.33),
        "read": (0.71, -0.73),
    }
}


def smolvlm_calibration(width: int) -> Calibration:
    return replace(_SMOLVLM, fits=_SMOLVLM_FITS.get(width, {}))
