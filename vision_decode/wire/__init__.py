"""The gRPC form of requests, results and errors, for both ends. Needs only grpcio, protobuf, Pillow and NumPy."""

MAX_MESSAGE_BYTES = 32 * 2**20  # a raw 4K frame has 25 MB
