"""Asks a record's choices and whole numbers as questions of their own, all in one batch."""

import dataclasses
from collections.abc import Generator
from typing import Any

from vision_decode.constraints.grammar import GrammarConstraint
from vision_decode.engine.sequence import Spec
from vision_decode.requests import Extract
from vision_decode.schemas.questions import Path
from vision_decode.tasks.base import Context
from vision_decode.tasks.choose import Ballot
from vision_decode.tasks.forms import Record, lexicon_of
from vision_decode.tasks.prompting import own_prompt
from vision_decode.tasks.text import seed_of, text_spec

_NUMBER = r"-?(0|[1-9][0-9]{0,14})\.?"  # models often end with a full stop
_NUMBER_TOKENS = 19


def answer_fields(task: Extract, record: Record, context: Context) -> Generator[list[Spec], None, dict[Path, Any]]:
    """A field with no valid answer here is left to the record's own grammar."""
    lexicon = lexicon_of(context.model.vocabulary)
    asked: dict[int, Ballot | GrammarConstraint] = {}
    specs: list[Spec] = []
    for index, question in enumerate(record.questions):
        text = "\n".join(filter(None, [own_prompt(task), question.text]))
        if question.options:
            if (ballot := Ballot(text, question.options, context)).fits:
                asked[index] = ballot
                specs += ballot.specs
            continue
        number = GrammarConstraint(lexicon.regex_matcher(_NUMBER), end_id=lexicon.end_id)
        prompt = context.model.query_prompt(text)
        if len(prompt.ids) + _NUMBER_TOKENS <= context.room:
            asked[index] = number
            seed = seed_of(task.sampling) ^ (index + 1) << 32  # or every number would make the same draws
            how = dataclasses.replace(task.sampling, max_tokens=_NUMBER_TOKENS - len(number.ids), seed=seed)
            specs.append(text_spec(dataclasses.replace(prompt, ids=[*prompt.ids, *number.ids]), number, how))
    if specs:
        yield specs

    answers = {}
    for index, outcome in asked.items():
        question = record.questions[index]
        if isinstance(outcome, Ballot):
            answers[question.path] = (question.options or [])[outcome.winner(task.sampling, -1 - index)]
        elif record.judge.accepts(value := int(lexicon.decode(outcome.ids).rstrip(b".")), question.schema):
            answers[question.path] = value
    return answers
