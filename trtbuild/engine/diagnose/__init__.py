"""Say why a build failed, and what to do."""
