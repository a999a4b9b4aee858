"""OpenTelemetry traces as runs. Spans are stored as they arrive, and a run is built from all of them."""
