"""A short way to end text that ran out of budget, found by asking the grammar what may come next."""

import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from llguidance import LLMatcher

from vision_decode.constraints.lexicon import Lexicon

_QUOTE, _BACKSLASH = b'"\\'
_CLOSERS = (b"}", b"]", b",")
_OPENERS = (b'""', b"null", b"[]", b"{}")
# Punctuation first: it is what moves a pattern on to its next part.
_PREFERRED = (string.digits[:1] + "@.:-" + string.digits[1:] + string.ascii_letters + string.punctuation).encode()
_BYTES = [bytes([byte]) for byte in dict.fromkeys([*_PREFERRED, *range(32, 256), *range(32)])]
_MAX_GUESSES = 600  # within one string, number or regex


class _Place:
    """Where in JSON a text ends."""

    def __init__(self) -> None:
        self.string: bytes | None = None  # what an open string holds so far
        self.depth = self.length = 0
        self.commas: list[int] = []  # between the outermost value's own parts
        self._escaped = False

    def read(self, text: bytes) -> None:
        for byte in text:
            if self.string is None:
                self.string = b"" if byte == _QUOTE else None
                self.depth += (byte in b"[{") - (byte in b"]}")
                self.commas += [self.length] * (byte == ord(",") and self.depth == 1)
            else:
                self.string = None if byte == _QUOTE and not self._escaped else self.string + bytes([byte])
                self._escaped = byte == _BACKSLASH and not self._escaped
            self.length += 1


@dataclass(frozen=True)
class Closed:
    kept: list[int]  # the model's tokens
    ending: bytes
    part_ends: int | None  # where in `ending` the open part of the outermost value ends, if others follow


@dataclass(frozen=True)
class Closer:
    lexicon: Lexicon
    matcher: LLMatcher  # at the start
    is_json: bool
    words: Sequence[bytes] = ()  # strings worth completing, as JSON spells their insides; the best first
    samples: Sequence[bytes] = ()  # text that satisfies some string's pattern

    def fit(self, ids: list[int], budget: int, valid: Callable[[bytes], bool]) -> Closed | None:
        """As much of `ids` as leaves room for an ending that makes it valid."""
        keep, stride = min(len(ids), budget), 1
        while True:
            closed = self.close(ids[:keep], budget)
            excess = keep + len(self.lexicon.encode(closed.ending)) - budget if closed else 0
            if closed and excess <= 0 and valid(self.lexicon.decode(closed.kept) + closed.ending):
                return closed
            if keep == 0:
                return None
            keep = max(0, keep - max(stride, excess // 2))
            stride += 1 + stride // 2

    def close(self, ids: list[int], budget: int) -> Closed | None:
        matcher, place, ending = self.matcher.deep_copy(), _Place(), b""
        matcher.consume_tokens(ids)
        place.read(self.lexicon.decode(ids))
        start, used, guesses = place.length, Counter[bytes](), 0
        while not matcher.is_accepting():
            if matcher.is_error() or used.total() > _MAX_GUESSES or guesses > 8 * budget + _MAX_GUESSES:
                return None
            piece = matcher.compute_ff_bytes() or self._choose(matcher, place, used)
            if not piece or not matcher.consume_tokens(self._spell(piece)):
                return None
            place.read(piece)
            ending, guesses = ending + piece, guesses + 1
            used[piece] += 1
            if self.is_json and place.string is None and not piece.isalnum() and piece not in (b".", b"-"):
                used.clear()
        later = [comma - start for comma in place.commas if comma >= start and self.is_json]
        return Closed(ids, ending, later[0] if later else None)

    def _choose(self, matcher: LLMatcher, place: _Place, used: Counter[bytes]) -> bytes | None:
        def legal(piece: bytes, *then: int) -> bool:
            tokens = [*self._spell(piece), *then]
            return len(tokens) == len(piece) + len(then) and matcher.validate_tokens(tokens) == len(tokens)

        if found := next(filter(legal, self._shortcuts(place)), None):
            return found
        pieces = [piece for piece in _BYTES if legal(piece)]
        ends = [self.lexicon.end_id]
        if self.is_json:
            ends = self._spell(b'"') if place.string is not None else [*self._spell(b"}],"), *ends]
        last = (piece for piece in pieces if piece != b"\\" and any(legal(piece, end) for end in ends))
        # Taking the least used byte leaves any loop, such as an address's endless name before its @.
        return next(last, None) or min(pieces, key=lambda piece: used[piece] + 2 * (piece[0] > 126), default=None)

    def _shortcuts(self, place: _Place) -> Iterator[bytes]:
        if not self.is_json:
            return
        if (begun := place.string) is None:
            yield from (*_CLOSERS, *_OPENERS)
            return
        yield b'"'
        yield from (word[len(begun) :] + b'"' for word in self.words if word.startswith(begun))
        yield from (sample + b'"' for sample in self.samples)

    def _spell(self, text: bytes) -> list[int]:
        return [self.lexicon.byte_ids[byte] for byte in text if byte in self.lexicon.byte_ids]
