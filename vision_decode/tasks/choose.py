"""A choice: every option is scored as a whole answer, all in one batch."""

import copy
from collections.abc import Generator

import torch

from vision_decode.constraints.option import OptionConstraint
from vision_decode.engine.sampling import choose as draw
from vision_decode.engine.sampling import uniform
from vision_decode.engine.sequence import Spec
from vision_decode.errors import InvalidRequest
from vision_decode.models.base import Vocabulary
from vision_decode.requests import Extract
from vision_decode.results import Extraction
from vision_decode.schemas.choices import names_of, spellings_of
from vision_decode.schemas.instructions import choice_instructions
from vision_decode.schemas.tree import shown
from vision_decode.tasks.base import Context
from vision_decode.tasks.forms import Choice
from vision_decode.tasks.prompting import instructed
from vision_decode.tasks.text import text_spec


def choose(task: Extract, choice: Choice, context: Context) -> Generator[list[Spec], None, Extraction]:
    spellings, names = spellings_of(choice.options), names_of(choice.options)
    answers = _answers(spellings, context.model.vocabulary)
    lengths = [max(len(answer.steps) for answer in group) for group in answers]
    instructions = choice_instructions(choice.root, [group[0] for group in spellings])
    prompt = instructed(task.prompt, instructions, context, max(lengths))
    if len(prompt.ids) + max(lengths) > context.room:
        longest = shown(repr(names[lengths.index(max(lengths))]))
        raise InvalidRequest(f"the prompt and the option {longest} pass the limit of {context.room} tokens")
    if len(answers) > 1:
        yield [Spec(prompt, answer, len(answer.steps)) for group in answers for answer in group]
    scores = torch.stack([torch.tensor([a.log_probability for a in group]).logsumexp(0) for group in answers])
    spec = text_spec(prompt, answers[0][0], task.sampling)
    index = int(draw(scores[None], None, torch.tensor([[spec.temperature, spec.top_p, uniform(spec.seed, 0)]]))[0])
    probabilities = dict(zip(names, scores.double().softmax(0).tolist(), strict=True))
    if min(len(answer.steps) for answer in answers[index]) - 1 > task.sampling.max_tokens:
        return Extraction(None, False, "limit", context.width, context.height, probabilities)
    return Extraction(copy.deepcopy(choice.options[index]), True, "stop", context.width, context.height, probabilities)


def _answers(spellings: list[list[str]], vocabulary: Vocabulary) -> list[list[OptionConstraint]]:
    """No answer is the start of another, so that their probabilities add up. Models often end with a full stop."""

    def encode(text: str) -> tuple[int, ...]:
        return tuple(vocabulary.tokenizer.encode(text, add_special_tokens=False).ids)

    encoded = [[encode(" " * vocabulary.leading_space + text) for text in group] for group in spellings]
    whole = {ids for group in encoded for ids in group}
    started = {ids[:end] for ids in whole for end in range(1, len(ids) + 1)}
    stop, end = encode(".")[-1], vocabulary.end_id

    def ended(ids: tuple[int, ...]) -> list[OptionConstraint]:
        dotted = (*ids, stop)
        if dotted not in started:
            return [OptionConstraint(ids, [end, stop])]
        return [OptionConstraint(form, [end]) for form in (ids, dotted) if form == ids or form not in whole]  # 1, 1.5

    return [[answer for ids in group for answer in ended(ids)] for group in encoded]
