from trtbuild.passes.context import Context


def free_sizes(context: Context) -> None:
    """Make other sizes that the profile frees follow the input's."""
