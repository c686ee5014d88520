"""Which sequences hold KV, and which of them ride in the next step."""

from collections.abc import Callable

import numpy as np

from vision_decode.engine.sequence import Sequence
from vision_decode.engine.step import Step, StepRow
from vision_decode.kv.pages import KVStore, cells_of, pages_for
from vision_decode.kv.prefixes import Prefix, PrefixCache

CACHED_IMAGES = 16
# A step stops taking prompts at this size, so that running decodes keep moving.
STEP_TOKENS = 512


class Scheduler:
    """A sequence reserves all its pages when admitted, so a running one never waits for memory."""

    def __init__(
        self, store: KVStore, prefix_length: int, max_rows: int, plan_encoding: Callable[[Prefix, object], None]
    ) -> None:
        self._store, self._prefix_length, self._max_rows = store, prefix_length, max_rows
        self._plan_encoding = plan_encoding
        self.prefixes = PrefixCache(store, CACHED_IMAGES)
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []
        self.prefix_hits = self.prefix_misses = 0

    def add(self, sequences: list[Sequence]) -> None:
        self.waiting = sorted(self.waiting + sequences, key=_urgent_first)

    def next_step(self) -> Step | None:
        self._retire()
        self._admit()
        step = Step(self._next_rows())
        # A stage is long, so none for other work comes between the steps of an urgent request.
        alive = [s for s in self.running if s.alive]
        first = [s for s in alive if s.group.urgent] or alive
        prefix = next((s.prefix for s in first if s.prefix and s.prefix.stages), None)
        if prefix:
            step.prefix, step.stage = prefix, prefix.stages.popleft()
            prefix.references += 1
        return step if step.rows or step.stage else None

    def release(self, step: Step) -> None:
        """After its commit."""
        for row in step.rows:
            row.sequence.steps_in_flight -= 1
        if step.prefix:
            self.prefixes.release(step.prefix)
        self._retire()

    def fail_image(self, prefix: Prefix, error: BaseException) -> None:
        self.prefixes.forget(prefix)
        for sequence in self.running:
            if sequence.prefix is prefix:
                sequence.group.end(error)

    def _retire(self) -> None:
        """A zombie keeps its pages until the last step that carries it is committed."""
        kept = []
        for sequence in self.running:
            if sequence.alive or sequence.steps_in_flight:
                kept.append(sequence)
            else:
                assert sequence.prefix
                self._store.free(sequence.pages)
                self.prefixes.release(sequence.prefix)
        self.running = kept

    def _admit(self) -> None:
        still_waiting: list[Sequence] = []
        encoding = any(sequence.prefix and sequence.prefix.stages for sequence in self.running)
        full = False
        for sequence in self.waiting:
            group = sequence.group
            if group.ended:
                continue
            new_image = group.image_key not in self.prefixes
            # Other work takes up one new image at a time, which leaves room for an urgent one.
            if full or (not group.urgent and (len(self.running) >= self._max_rows or (new_image and encoding))):
                still_waiting.append(sequence)
            elif self._reserve(sequence, new_image):
                encoding |= new_image
            else:
                full = True  # nobody overtakes it, or a large request might never fit
                still_waiting.append(sequence)
        self.waiting = still_waiting
        self.running.sort(key=_urgent_first)

    def _reserve(self, sequence: Sequence, new_image: bool) -> bool:
        group = sequence.group
        held = self.prefixes.acquire(group.image_key, pages_for(self._prefix_length), pages_for(sequence.kv_tokens))
        if held is None:
            return False
        prefix, pages = sequence.prefix, sequence.pages = held
        sequence.cells = np.concatenate(
            [cells_of(prefix.pages, self._prefix_length), cells_of(pages, sequence.kv_tokens)]
        )
        self.running.append(sequence)
        self.prefix_misses += new_image
        self.prefix_hits += not new_image
        if new_image:
            try:
                self._plan_encoding(prefix, group.pixels)
            except Exception as error:
                prefix.error = error
                self.fail_image(prefix, error)
        return True

    def _next_rows(self) -> list[StepRow]:
        ready = [s for s in self.running if s.may_step and s.prefix and not s.prefix.stages]
        suspect = next((sequence for sequence in ready if sequence.alone), None)
        rows: list[StepRow] = []
        tokens = 0
        for sequence in [suspect] if suspect else ready[: self._max_rows]:
            end = len(sequence.tokens) + sequence.awaits_token
            if end - sequence.fed > 1:
                if tokens >= STEP_TOKENS:
                    continue
                tokens += end - sequence.fed
            kind = sequence.spec.constraint.kind_at(end - len(sequence.spec.prompt.ids))
            rows.append(StepRow(sequence, sequence.fed, end, kind, sequence.awaits_token))
            sequence.fed = end
            sequence.steps_in_flight += 1
        # Attention wants decode rows first and rows of one shape together.
        return sorted(rows, key=lambda row: (not row.decoded, row.end - row.start, row.end))


def _urgent_first(sequence: Sequence) -> bool:
    return not sequence.group.urgent
