"""Lay a build out for an inference server."""
