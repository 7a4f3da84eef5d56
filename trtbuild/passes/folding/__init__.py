"""Passes that compute at build time what does not depend on the inputs."""
