"""The `verify` stage: the final graph against its source."""
