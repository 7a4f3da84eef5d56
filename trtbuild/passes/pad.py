from trtbuild.passes.context import Context


def pad(context: Context) -> None:
    """Pad the inputs up to the next size that runs."""
    if context.config.pad:
        raise NotImplementedError
