"""Which secrets a session holds, and who may read them. `runs.models.masking` applies the result."""
