import functools

__version__ = "0.2.0"


@functools.cache
def installed_version(*packages: str) -> str | None:
    """Of the first that is installed."""
    from importlib import metadata  # slow to import

    found = (each.version for name in packages for each in metadata.distributions(name=name))
    return next(found, None)
