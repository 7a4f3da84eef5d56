"""A differential fuzzer: random valid graphs, built by trtbuild, and judged by their untouched source."""
