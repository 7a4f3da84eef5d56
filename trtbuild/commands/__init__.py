"""What `inspect`, `init` and `doctor` do."""
