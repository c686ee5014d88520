"""ROS 2 support. Only the node needs rclpy."""
