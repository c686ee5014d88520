"""The service. `service` holds its rules and knows no transport; `grpc_front` is an adapter over it."""
