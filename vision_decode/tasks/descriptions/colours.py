"""Judges an object's colours from its pixels. A small model names one colour well, and overlooks the others."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_ANY_HUE = (0, 360)
# Ranges of hue in degrees, saturation and brightness. They overlap, as people's words do.
COLOURS = {
    "black": (_ANY_HUE, (0.0, 1.0), (0.0, 0.24)),
    "white": (_ANY_HUE, (0.0, 0.2), (0.64, 1.0)),
    "grey": (_ANY_HUE, (0.0, 0.18), (0.26, 0.76)),
    "red": ((338, 374), (0.45, 1.0), (0.24, 1.0)),
    "orange": ((10, 40), (0.55, 1.0), (0.58, 1.0)),
    "brown": ((8, 44), (0.25, 1.0), (0.16, 0.72)),
    "yellow": ((40, 68), (0.38, 1.0), (0.5, 1.0)),
    "green": ((68, 178), (0.2, 1.0), (0.16, 1.0)),
    "blue": ((182, 252), (0.28, 1.0), (0.22, 1.0)),
    "purple": ((252, 315), (0.22, 1.0), (0.2, 1.0)),
    "pink": ((305, 365), (0.18, 0.7), (0.55, 1.0)),
}
COLOUR_WORDS = {colour: colour for colour in COLOURS} | {"gray": "grey", "silver": "grey"}

_SHADES = ("dark", "light", "pale", "bright", "big", "large", "small", "little")  # which change no hue
_NOT_BY_COLOUR = ("person", "traffic light")  # a colour word does not describe most of their pixels
_SAMPLES = 24  # along a box's side
_IN_OTHER_LIGHT = {"white": ("grey",), "grey": ("white", "black"), "black": ("grey",)}
_LEAST_DOUBT = 0.02  # light and background can mislead
_RIM = 0.1  # of a box's sides, which is mostly background
# How much of a box has a colour when people name the object by it. Shadows, glass and roads are dull anyway.
_VIVID_SHARE = 0.11
_DULL_SHARES = {"black": 0.35, "grey": 0.35, "white": 0.22, "brown": 0.25}


def colour_of(qualities: str, name: str | None) -> str | None:
    """If one colour is all that is said of a trained `name`. Before another it is often part of it: a blue whale."""
    said = " ".join(word for word in qualities.split() if word not in _SHADES)
    return COLOUR_WORDS.get(said) if name and name not in _NOT_BY_COLOUR else None


def colours_in(words: str, name: str = "") -> list[str]:
    """Those that describe the pixels of a thing called `name`."""
    said = (COLOUR_WORDS.get(word) for word in re.findall(r"\w+", words) if name not in _NOT_BY_COLOUR)
    return list(dict.fromkeys(filter(None, said)))


def colour_log_odds(colour: str, picture: Image.Image, boxes: NDArray[Any]) -> NDArray[Any]:
    belief = coloured(colour, picture, boxes).clip(_LEAST_DOUBT, 1 - _LEAST_DOUBT)
    return np.asarray(np.log(belief / (1 - belief)))


def named_colour_log_odds(colour: str, picture: Image.Image, boxes: NDArray[Any]) -> NDArray[Any]:
    """Where a person has named it, a shade that the light could make of it is no evidence against it."""
    alike = (colour_log_odds(shade, picture, boxes).clip(max=0) for shade in _IN_OTHER_LIGHT.get(colour, ()))
    return np.asarray(np.max([colour_log_odds(colour, picture, boxes), *alike], axis=0))


def coloured(colour: str, picture: Image.Image, boxes: NDArray[Any]) -> NDArray[Any]:
    """The belief that each box's object has this colour. `picture` is in HSV."""
    steps = np.linspace(_RIM, 1 - _RIM, _SAMPLES)[:, None, None]
    x, y = ((boxes[:, :2] + steps * (boxes[:, 2:] - boxes[:, :2])) * np.subtract(picture.size, 1)).round().astype(int).T
    hue, *others = np.moveaxis(np.asarray(picture)[y[:, :, None], x[:, None]] / 255, -1, 0)
    (first, last), *ranges = COLOURS[colour]
    matching = (360 * hue - first) % 360 <= last - first
    for value, (low, high) in zip(others, ranges, strict=True):
        matching &= (value >= low) & (value <= high)
    return np.asarray(1 - np.exp(-((matching.mean((1, 2)) / _DULL_SHARES.get(colour, _VIVID_SHARE)) ** 2)))
