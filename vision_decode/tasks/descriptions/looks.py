"""Asks each candidate's own view whether it looks as described. The detectors find a name, and barely hear the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vision_decode.schemas.english import is_plural, singular, with_article
from vision_decode.tasks.descriptions.colours import colours_in
from vision_decode.tasks.descriptions.description import Description
from vision_decode.tasks.descriptions.reading import person_word
from vision_decode.tasks.descriptions.words import SCENERY, SIZES

# In the log-odds of a yes.
_LOWEST_BAR = -1.3  # a phrase implies that its object is there, so the best candidate passes on a mild no
_BAR_BY_WORD = -0.25  # for each word past `_SHORT`: with many details, the model doubts one of them even when all hold
_SHORT = 8
_BEHIND_THE_BEST = 1.5  # how far another candidate may trail the best, and still pass on a mild no
_DENIAL_BAR = -0.5
_OWN_COLOURS, _PARTS_COLOURS = 0.4, 0.3  # the share of the pixels' log-odds that is added to the answers'
_COLOUR_ALLOWANCE = 1.0  # people name a colour that covers little, or that the light has changed
_CONFIRMATION = 0.4  # the share of a yes that adds to the detector's belief that this is such an object


class Look:
    """The questions about one description, and what their answers make of its candidates."""

    def __init__(self, described: Description) -> None:
        person = person_word(described.name) or singular(described.name) == "person"
        name = person_word(described.name) or singular(described.name)
        affirmed = [claim.text for claim in described.claims if not claim.denied]
        kind = f"{described.qualities} {name}".strip()
        whole = " ".join([kind, *affirmed])
        subject = "person" if person else name
        self._words = len(whole.split())
        asked = " ".join([with_article(kind), *affirmed])
        self._affirming = [f"Is this {asked}?"] if whole != name or person_word(name) else []
        self._affirming += [_question(subject, text) for text in affirmed]
        if qualities := [word for word in described.qualities.split() if word not in SIZES]:
            self._affirming.append(_question(subject, " ".join(qualities)))
        self._denying = [_question(subject, claim.text) for claim in described.claims if claim.denied]
        self.questions = [*self._affirming, *self._denying]
        named = (
            (_OWN_COLOURS, colours_in(kind.rpartition(" ")[0], subject)),
            (_PARTS_COLOURS, colours_in(" ".join(affirmed))),
        )
        self.colours = [(colour, weight / len(colours)) for weight, colours in named for colour in colours]

    def judged(
        self, scores: NDArray[Any], log_odds: Callable[[str], Any], pixels: Callable[[str], Any]
    ) -> NDArray[Any]:
        """From each candidate's score for the name to its score for the description.

        `log_odds` gives each candidate's answer to a question, and `pixels` what its pixels say of a colour.
        """
        if self._affirming:
            yes = np.mean([log_odds(question) for question in self._affirming], axis=0)
            yes += sum(weight * (pixels(colour) + _COLOUR_ALLOWANCE) for colour, weight in self.colours)
            lowest = _LOWEST_BAR + _BAR_BY_WORD * max(self._words - _SHORT, 0)
            bar = np.clip(yes.max() - _BEHIND_THE_BEST, lowest, 0)
            lift = np.exp(_CONFIRMATION * yes.clip(0, 4))
            scores = scores * lift / (scores * lift + 1 - scores) / (1 + np.exp(bar - yes))
        for question in self._denying:
            scores = scores / (1 + np.exp(np.array(log_odds(question)) - _DENIAL_BAR))
        return scores


def _question(subject: str, text: str) -> str:
    first, _, rest = text.partition(" ")
    be, do = ("Are", "Do") if is_plural(subject) else ("Is", "Does")
    if first == "with":
        return f"{do} the {subject} have {rest}?"
    if first == "in" and subject == "person" and not (SCENERY | {"it"}) & set(rest.split()[:2]):
        text = f"wearing {rest}"
    return f"{be} the {subject} {text}?"
