"""The user's prompt, followed by what fits of the instructions about the answer's form."""

from vision_decode.models.base import Prompt
from vision_decode.tasks.base import Context


def instructed(prompt: str, instructions: list[str], context: Context, answer_tokens: int) -> Prompt:
    """The answer keeps the room that it needs, up to half of all."""
    allowed = context.room - min(answer_tokens, context.room // 2)
    while True:
        asked = context.model.query_prompt("\n".join([prompt, *instructions]))
        if len(asked.ids) <= allowed or not instructions:
            return asked
        instructions = instructions[: len(instructions) * 3 // 4]
