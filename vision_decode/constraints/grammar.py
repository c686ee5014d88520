"""Text that a grammar allows, with the tokens that it forces fed in one step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from vision_decode.errors import InvalidRequest
from vision_decode.results import Finish
from vision_decode.tokens import Kind, Sample


class GrammarConstraint:
    """Starts after the tokens `written`. `ids` has those, what they force, and all that follows."""

    def __init__(self, matcher: LLMatcher, *, end_id: int, written: Sequence[int] = ()) -> None:
        self._matcher, self._end_id = matcher, end_id
        self.ids: list[int] = []
        self.finish: Finish | None = None
        self._take(list(written))

    def kind_at(self, position: int) -> Kind:
        return Kind.TEXT

    def fill_mask(self, mask: NDArray[Any]) -> None:
        legal = np.frombuffer(self._matcher.compute_bitmask(), np.int32)
        self._check()
        mask[:] = legal[: len(mask)]

    def commit(self, sample: Sample) -> Sequence[int]:
        if sample.token.a == self._end_id:
            self.finish = "stop"
            return ()
        return self._take([sample.token.a])

    def exhaust(self) -> None:
        self.finish = "limit"

    def _take(self, tokens: list[int]) -> list[int]:
        """llguidance holds back the last forced bytes where a longer token could span them."""
        matcher = self._matcher
        matcher.consume_tokens(tokens)
        forced = [] if matcher.is_stopped() else matcher.compute_ff_tokens()
        if forced:
            matcher.consume_tokens(forced)
        self._check()
        self.ids += tokens + forced
        if matcher.is_stopped():
            self.finish = "stop"
        return forced

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = self._matcher.get_error().partition("\n")[0][:200]
            raise InvalidRequest(f"the output type could not be followed to its end ({cause}); simplify it")
