from trtbuild.passes.context import Context


def free_batch(context: Context) -> None:
    """Make a batch that is written into the graph follow the input's."""
