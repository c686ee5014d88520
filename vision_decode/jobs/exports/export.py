"""Writes the exports that were asked for, and tells what is missing from them."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from vision_decode.errors import InvalidRequest
from vision_decode.jobs.description import load_job
from vision_decode.jobs.exports.coco import write_coco
from vision_decode.jobs.exports.copies import copy_images
from vision_decode.jobs.exports.formats import check_formats
from vision_decode.jobs.exports.gallery import write_gallery
from vision_decode.jobs.exports.label_studio import write_label_studio
from vision_decode.jobs.exports.labels import Labels
from vision_decode.jobs.exports.spreadsheet import write_csv
from vision_decode.jobs.exports.yolo import write_yolo
from vision_decode.jobs.folder import RESULTS, disk_faults, locked
from vision_decode.jobs.progress import say
from vision_decode.requests import Locate

_FAULTS_SHOWN = 10


@dataclass
class Exported:
    images: int
    objects: int | None  # None for extract
    threshold: float
    paths: list[Path] = field(default_factory=list)
    faults: int = 0  # each leaves an image or a picture out

    def report(self, fault: str) -> None:
        self.faults += 1
        if self.faults <= _FAULTS_SHOWN:
            say(fault)


def export(
    folder: Path, formats: list[str], threshold: float | None, *, copied: bool = False, image_url: str | None = None
) -> Exported:
    job = load_job(folder)
    with disk_faults(folder), locked(folder, "export"), closing(Labels(job, folder, threshold)) as labels:
        check_formats(formats, labels.task)
        exported = _survey(labels)
        copied = copied or not job.origin.root  # frames have no files of their own
        if "yolo" in formats or (copied and {"coco", "label-studio"} & set(formats)):
            for fault in copy_images(labels):
                exported.report(fault)
        writers = {
            "coco": lambda: write_coco(labels, copied=copied),
            "yolo": lambda: write_yolo(labels),
            "label-studio": lambda: write_label_studio(labels, copied=copied, image_url=image_url),
            "csv": lambda: write_csv(labels),
            "gallery": lambda: write_gallery(labels, exported.report),
        }
        exported.paths = [writers[name]() for name in dict.fromkeys(formats)]
    return exported


def _survey(labels: Labels) -> Exported:
    job, exported = labels.job, Exported(labels.count, None, labels.threshold)
    if not labels.count:
        raise InvalidRequest(f"{labels.folder} has no results to export")
    if not job.finished:
        say(f"the job has not finished; this export has its {labels.count:,} images so far")
    if labels.damaged_lines:
        exported.report(f"{labels.folder / RESULTS} has damaged lines ({labels.damaged_lines}); run the job again")
    if isinstance(job.task, Locate):
        exported.objects = sum(len(image.labels) for image in labels.images())
        if labels.threshold < (job.task.threshold or 0):
            say(f"the job stored no score below {job.task.threshold:g}")
    return exported
