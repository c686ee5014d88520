"""Boxes as a vision_msgs `Detection2DArray`, in the layout of Humble and later."""

from typing import Any

from vision_decode.results import Detections


def to_message(found: Detections, header: Any, types: Any) -> Any:
    """`types` is the module `vision_msgs.msg`."""
    message = types.Detection2DArray(header=header)
    # Python's own floats, since rclpy's messages may refuse any other number.
    for box, (left, top, right, bottom) in zip(found.objects, found.to_pixels().tolist(), strict=True):
        result = types.ObjectHypothesisWithPose()
        result.hypothesis.class_id, result.hypothesis.score = box.label, float(box.score)
        detection = types.Detection2D(header=header, results=[result])
        detection.bbox.center.position.x, detection.bbox.center.position.y = (left + right) / 2, (top + bottom) / 2
        detection.bbox.size_x, detection.bbox.size_y = right - left, bottom - top
        message.detections.append(detection)
    return message
