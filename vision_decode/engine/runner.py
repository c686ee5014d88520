"""Turns steps into work on the device. Nothing here waits."""

import logging
import math
from array import array
from functools import partial
from typing import cast
from weakref import WeakKeyDictionary

import torch

from vision_decode.device.base import Accelerator, Device
from vision_decode.device.passes import Pass
from vision_decode.device.recording import BATCHES, recorded
from vision_decode.device.transfer import pinned_for, to_host
from vision_decode.engine.graphs import DecodeGraphs, SamplingGraphs
from vision_decode.engine.sampling import sample_regions, sample_text, sample_text_compiled, uniform
from vision_decode.engine.scheduler import STEP_TOKENS, Step, StepRow
from vision_decode.engine.sequence import Sequence, Subject
from vision_decode.engine.slot import Inputs, Slot
from vision_decode.errors import Unavailable, VisionDecodeError
from vision_decode.kv.attention import Abandoned, PagedAttention, PrefixAttention, StepAttention, Windowed
from vision_decode.kv.in_place import InPlaceAttention, Kernel, load_kernel
from vision_decode.kv.pages import KVStore, cells_of
from vision_decode.kv.prefixes import Prefix
from vision_decode.models.roles import Answerer, Batch, Recordable, Replayable, Row
from vision_decode.tokens import Kind, Sample, Token

_log = logging.getLogger(__name__)


def _reported(error: Exception) -> Exception:
    """Running out of memory is overload. Its traceback is dropped, because that holds the failed work's tensors."""
    if not isinstance(error, torch.OutOfMemoryError):
        return error
    return Unavailable("the device ran out of memory for this request; try again when it has less to do")


def _rounded_up(cells: int) -> int:
    """Few lengths, so that a `Mirror` has their views at hand."""
    return cells + -cells % 1024


class Runner:
    def __init__(self, model: Answerer | None, device: Device, store: KVStore, max_rows: int) -> None:
        # With no answerer there are only passes, and those need nothing of one.
        self._model, self._device, self._store = cast(Answerer, model), device, store
        vocabulary, context = (model.vocabulary.size, model.info.context) if model else (0, 0)
        tokens = STEP_TOKENS + context + max_rows
        self._slots = [
            Slot(device, rows=max_rows, tokens=tokens, context=context, vocabulary=vocabulary) for _ in range(2)
        ]
        self._sample_text = sample_text_compiled if model and model.info.compiled else sample_text
        self._memories = WeakKeyDictionary[Sequence, dict[int, object]]()
        self._kernel: Kernel | None = None
        self._graphs: DecodeGraphs | None = None
        self._sampling_graphs: SamplingGraphs | None = None
        self.images_at_once = 1
        self.counts: dict[str, int] = {}
        if isinstance(device, Accelerator):
            self._kernel = load_kernel(store) if vocabulary else None
            device.settle()
            try:
                self._record(model, device, vocabulary)
            except Exception as error:
                _log.warning("CUDA graphs could not be recorded, so requests are slower. The cause: %r", error)
            self.counts = {"attention_in_place": int(bool(self._kernel)), "replayed_steps": 0}
            self.counts["fused_kernels"] = int(bool(self._graphs and self._graphs.fused))

    def _record(self, model: Answerer | None, device: Accelerator, vocabulary: int) -> None:
        if self._kernel and isinstance(model, Replayable):
            self._graphs = DecodeGraphs(model, device, self._store, self._kernel, self._slots)
            self._sampling_graphs = SamplingGraphs(device, self._slots, vocabulary)
        if isinstance(model, Recordable):
            model.record(partial(recorded, device))
            self.images_at_once = BATCHES[0]

    def plan_encoding(self, prefix: Prefix, subject: Subject) -> None:
        info = self._model.info
        cells = pinned_for(torch.from_numpy(cells_of(prefix.pages, subject.prefix_length)), self._device.torch_device)
        encoding = self._model.encode(subject.pixels, PrefixAttention(self._store, cells, causal=info.prefix_causal))
        prefix.state = encoding.state
        prefix.encoding, prefix.regions = Pass(*encoding.stages), Pass(*encoding.region_stages)

    def forward(self, step: Step, previous: Step | None) -> None:
        """`previous` is the uncommitted step, whose samples the device holds."""
        if step.rows:
            self._launch_rows(step, previous)

    def sample(self, step: Step) -> None:
        """Builds the masks from the constraints as they stand now, and launches the sampling."""
        slot = self._slots[step.slot]
        copies = []
        if step.rows and not step.abandoned.value:
            self._launch_sampling(step, slot)
            copies = [slot.samples.down(len(step.rows)), slot.beliefs.down(len(step.rows))]
        step.fence = self._device.download(copies)

    def run_stage(self, step: Step) -> None:
        work, stage, owner = step.work, step.stage, step.prefix or step.work
        if work is None or stage is None or owner is None:
            return

        def run() -> None:
            try:
                if owner.error is None:
                    value = stage()
                    work.result = to_host(value) if step.last_stage and step.group else None
            except Exception as error:
                work.error = _reported(error)

        self._device.launch(run)

    def result(self, step: Step, row: StepRow) -> Sample:
        """Valid once the step's fence has passed."""
        slot, at = self._slots[step.slot], 2 * row.output
        samples, beliefs = slot.samples.flat, slot.beliefs.flat
        mass, belief = beliefs[at], beliefs[at + 1]
        if math.isnan(mass + belief):
            raise VisionDecodeError("the model gave no legal token: its logits are not finite, or all were masked")
        return Sample(Token(row.kind, samples[at], samples[at + 1]), mass, belief)

    def _launch_rows(self, step: Step, previous: Step | None) -> None:
        slot, earlier = self._slots[step.slot], self._slots[1 - step.slot]
        rows, spans = self._fill_inputs(step, slot)
        token_count, text_rows = step.tokens, step.text_rows
        decoded, listed = map(sum, zip(*spans, strict=True)) if spans else (0, 0)
        prefixes = {row.sequence.prefix for row in step.rows}
        replay = None
        if self._graphs and decoded and not any(row.opening and row.state is not None for row in rows):
            replay = self._graphs.prepare(step.slot, decoded)
            self.counts["replayed_steps"] += replay is not None

        def forward() -> None:
            # After a failure the inputs are garbage. The host will abandon this step when it learns of it.
            if step.abandoned.value or (previous and previous.error):
                raise Abandoned
            if any(prefix and prefix.error for prefix in prefixes):
                raise Abandoned
            inputs = Inputs(slot.inputs, token_count, earlier)
            attend = StepAttention(self._attention(slot, spans, inputs, decoded), step.abandoned)
            ends = slot.ends.up(text_rows)[0], slot.ends.device[text_rows : len(rows)]
            batch = Batch(rows, inputs.tokens, inputs.positions, decoded, attend, *ends, replay() if replay else None)
            step.logits = self._model.forward(batch)

        def work() -> None:
            try:
                forward()
            except Abandoned:
                pass
            except Exception as error:
                step.error = _reported(error)

        self._device.upload([slot.inputs.up(token_count), slot.table.up(_rounded_up(listed)), slot.ends.up(len(rows))])
        self._device.launch(work)

    def _attention(self, slot: Slot, spans: list[tuple[int, int]], inputs: Inputs, count: int) -> Windowed:
        places = inputs.places(slot.table.device, count)
        if self._kernel:
            return InPlaceAttention(self._store, self._kernel, places)
        return PagedAttention(self._store, spans, places)

    def _fill_inputs(self, step: Step, slot: Slot) -> tuple[list[Row], list[tuple[int, int]]]:
        """Also numbers the outputs. Returns the rows as a model sees them, and each decoded row's span."""
        rows, spans, inputs = [], [], list[int]()
        table, ends = slot.table.flat, slot.ends.flat
        step.text_rows = [row.kind for row in step.rows].count(Kind.TEXT)
        first = listed = text_outputs = 0
        for index, row in enumerate(step.rows):
            sequence, count = row.sequence, row.end - row.start
            assert sequence.prefix
            if row.kind:
                row.output = step.text_rows + index - text_outputs
            else:
                row.output, text_outputs = text_outputs, text_outputs + 1
            start, states = (
                sequence.subject.prefix_length + row.start,
                (sequence.spec.prompt.state, sequence.prefix.state),
            )
            rows.append(
                Row(row.kind, first, count, not row.start, *states, start, self._memories.setdefault(sequence, {}))
            )
            end = start + count
            cells = sequence.cells[start:end] if row.decoded else [0] * count
            if row.on_device:
                inputs += (sequence.sampling, 0, 0, sequence.output, start, cells[0], listed)
            else:
                for offset, token in enumerate(sequence.tokens[row.start : row.end]):
                    inputs += (*token, -1, start + offset, cells[offset], listed)
            if row.decoded:
                table[listed : listed + end] = sequence.cells[:end]
                spans.append((count, end))
                listed += end
            sequence.sampling, sequence.output = row.kind, row.output
            first += count
            ends[row.output] = first - 1
        slot.inputs.flat[: len(inputs)] = array(slot.inputs.flat.format, inputs)
        return rows, spans

    def _launch_sampling(self, step: Step, slot: Slot) -> None:
        text_rows, region_rows = step.text_rows, len(step.rows) - step.text_rows
        slot.reset_sampling(text_rows, region_rows)
        drawn, graphs = False, self._sampling_graphs
        for row in step.rows:
            if not row.sampled:
                continue
            sequence, spec = row.sequence, row.sequence.spec
            try:
                mask = slot.region_rows[row.output - text_rows] if row.kind else slot.text_rows[row.output]
                spec.constraint.fill_mask(mask)
            except Exception as error:
                sequence.group.end(error)
            if spec.temperature and not row.kind:
                slot.draws.array[row.output] = spec.temperature, spec.top_p, uniform(spec.seed, sequence.output_length)
                drawn = True

        def sample() -> None:
            logits, step.logits = step.logits, None
            if logits and logits.text is not None and graphs:
                graphs.sample(logits.text, step.slot, drawn=drawn)
            elif logits and logits.text is not None:
                self._sample_text(logits.text, slot, drawn=drawn)
            if logits and logits.region is not None and logits.proceed is not None:
                sample_regions(logits.region, logits.proceed, slot, text_rows)

        def work() -> None:
            try:
                sample()
            except Exception as error:
                step.error = _reported(error)

        self._device.upload(
            [slot.text_masks.up(text_rows), slot.region_masks.up(region_rows), slot.draws.up(text_rows * drawn)]
        )
        self._device.launch(work)
