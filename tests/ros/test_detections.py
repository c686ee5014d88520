import dataclasses

import numpy as np

from tests.fakes.ros_messages import header, typesys
from tests.fakes.ros_runtime import VISION_MSGS
from vision_decode import Box, Detections
from vision_decode.ros.detections import to_message

# The fields of vision_msgs 4, which rosbags does not ship.
FIELDS = {
    "Point2D": ["float64 x", "float64 y"],
    "Pose2D": ["vision_msgs/Point2D position", "float64 theta"],
    "BoundingBox2D": ["vision_msgs/Pose2D center", "float64 size_x", "float64 size_y"],
    "ObjectHypothesis": ["string class_id", "float64 score"],
    "ObjectHypothesisWithPose": ["vision_msgs/ObjectHypothesis hypothesis", "geometry_msgs/PoseWithCovariance pose"],
    "Detection2D": [
        "std_msgs/Header header",
        "vision_msgs/ObjectHypothesisWithPose[] results",
        "vision_msgs/BoundingBox2D bbox",
        "string id",
    ],
    "Detection2DArray": ["std_msgs/Header header", "vision_msgs/Detection2D[] detections"],
}


def over_the_wire(message):
    store = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
    for name, lines in FIELDS.items():
        store.register(typesys.get_types_from_msg("\n".join(lines), f"vision_msgs/msg/{name}"))

    def geometry(name, *fields):
        return store.types[f"geometry_msgs/msg/{name}"](*fields)

    def typed(value):
        if isinstance(value, list):
            return [typed(item) for item in value]
        if type(value) is object:  # the pose, which the node leaves at its default
            pose = geometry("Pose", geometry("Point", 0, 0, 0), geometry("Quaternion", 0, 0, 0, 1))
            return geometry("PoseWithCovariance", pose, np.zeros(36))
        if type(value).__name__ not in FIELDS:
            return value
        fields = {field.name: typed(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return store.types[f"vision_msgs/msg/{type(value).__name__}"](**fields)

    kind = "vision_msgs/msg/Detection2DArray"
    return store.deserialize_cdr(store.serialize_cdr(typed(message), kind), kind)


def test_a_box_becomes_a_centre_and_a_size_in_pixels_under_the_frames_header():
    found = Detections([Box("café cup", 0.75, 0.25, 0.5, 0.5, 0.875)], "stop", 640, 480)
    message = over_the_wire(to_message(found, header((12, 34)), VISION_MSGS))
    (detection,) = message.detections
    box, (result,) = detection.bbox, detection.results
    assert (box.center.position.x, box.center.position.y, box.size_x, box.size_y) == (240, 330, 160, 180)
    assert (result.hypothesis.class_id, result.hypothesis.score) == ("café cup", 0.75)
    for stamped in (message, detection):
        assert (stamped.header.stamp.sec, stamped.header.stamp.nanosec, stamped.header.frame_id) == (12, 34, "camera")


def test_nothing_found_is_an_empty_array():
    assert over_the_wire(to_message(Detections([], "stop", 4, 4), header((1, 2)), VISION_MSGS)).detections == []
