"""`detect` and `point`: one sequence a phrase, all sharing the image's prefix."""

from collections.abc import Generator

from vision_decode.constraints.region import RegionConstraint
from vision_decode.engine.sequence import Spec
from vision_decode.errors import InvalidRequest
from vision_decode.limits import Limits
from vision_decode.requests import Locate
from vision_decode.results import Detections, Finish, Points
from vision_decode.tasks.base import Context


def locate(task: Locate, context: Context) -> Generator[list[Spec], None, Detections | Points]:
    model = context.model
    limits = Limits(task.roi, task.min_size, task.max_size)
    if not limits.columns.any():
        raise InvalidRequest("roi encloses no area: it must be at least 1/1024 of the image wide and high")
    threshold = model.info.default_threshold if task.threshold is None else task.threshold
    specs, constraints = [], []
    for phrase in task.phrases:
        prompt = model.region_prompt(phrase, sized=task.sized, limits=limits, threshold=threshold)
        constraint = RegionConstraint(
            phrase, task, limits, threshold=threshold, stop_below=prompt.stop_below, emit=context.emit
        )
        constraints.append(constraint)
        specs.append(Spec(prompt, constraint, constraint.budget))
    yield specs
    found = [item for constraint in constraints for item in constraint.found]
    finish: Finish = "limit" if any(constraint.finish == "limit" for constraint in constraints) else "stop"
    return (Detections if task.sized else Points)(found, finish, context.width, context.height)
