from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import Term


def split_heads(x: Term, heads: int, size: int = -1) -> Term:
    """[batch, tokens, heads * size] to [batch, heads, tokens, size]."""
    return x.reshape(0, 0, heads, size).transpose(0, 2, 1, 3)


def join_heads(x: Term) -> Term:
    return x.transpose(0, 2, 1, 3).reshape(0, 0, -1)


def rotate(x: Term, positions: Term, caches: tuple[Term, Term], width: int, interleaved: bool) -> Term:
    """Rotate the first `width` entries of each head of `x`, by the angles at `positions` [batch, tokens]."""
    half = width // 2
    cos, sin = (cache.part(1, 0, half).op("Gather", positions).unsqueeze(1) for cache in caches)
    if interleaved:
        a, b = x.part(3, 0, width, step=2), x.part(3, 1, width, step=2)
    else:
        a, b = x.part(3, 0, half), x.part(3, half, width)
    pair = [a * cos - b * sin, b * cos + a * sin]
    if interleaved:
        pair = [pair[0].unsqueeze(4).op("Concat", pair[1].unsqueeze(4), axis=4).reshape(0, 0, 0, width)]
    return pair[0].op("Concat", *pair[1:], x.part(3, width), axis=3)


def columns(site: Site, index: int, what: str) -> int:
    shape = site.context.shapes.shape(site.tensor(index))
    if not (count := shape and site.context.shapes.fixed(shape[1])):
        raise DeclinedError(f"the {what} is unknown")
    return count


def cache_width(site: Site, index: int) -> int:
    return 2 * columns(site, index, "width of its rotary cache")


def rotary_embedding(site: Site) -> Results:
    site.know_attributes("interleaved", "num_heads", "rotary_embedding_dim", "scale")
    if site.attrs.get("scale", 1) != 1:
        site.refuse(attrs=["scale"])
    x, positions, packed = site.input(), site.input(1), site.rank() == 3
    partial = site.attrs.get("rotary_embedding_dim")
    width = partial or cache_width(site, 2)
    if packed:
        x = split_heads(x, site.required("num_heads")) if partial else split_heads(x, -1, width)
    if site.rank(1) < 2:  # the first token's position
        positions = (site.arange(x.dims(2)) + positions).unsqueeze(0)
    x = rotate(x, positions, (site.input(2), site.input(3)), width, bool(site.attrs.get("interleaved")))
    return join_heads(x) if packed else x
