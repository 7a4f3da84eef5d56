"""One small model for each form that we translate. A letter in a shape is an axis that varies."""

import torch
from torch.nn import functional as F  # noqa: N812 - as PyTorch's users write it

from trtbuild.sources.pytorch.loaded import leaves

SIZES = {"b": (1, 2, 5), "n": (6, 11, 40), "h": (8, 12, 33), "w": (9, 20, 31), "t": (64, 100, 333)}
fft, linalg = torch.fft, torch.linalg


def ids(x, count):
    """Indices with duplicates, made from values so that any sample gives valid ones."""
    return (x.sigmoid() * count).long().clamp(max=count - 1)


def regular(a):
    return a.tanh() + 5 * torch.eye(a.shape[-1]).flip(0)


def definite(a):
    return a @ a.mT + torch.eye(a.shape[-1])


def spectrum(x, size=16, hop=4, **how):
    return torch.stft(x, size, hop, window=torch.hann_window(size), return_complex=True, **how)


def offsets(x, count):
    return F.pad((x.softmax(0).cumsum(0)[:-1] * count).long(), (1, 0))


def bags(table, x, cuts, **how):
    return F.embedding_bag(ids(x, 7), table, offsets(cuts, x.shape[0]), **how)


def scattered(x, src, reduce, **how):
    return x.scatter_reduce(0, ids(src, 5), src, reduce, **how)


def segments(x, cuts, reduce):
    ends = F.pad(offsets(cuts, x.shape[0]), (0, 1), value=6)
    return torch.segment_reduce(x, reduce, offsets=ends.clamp(max=6), initial=0.5, unsafe=True)


def resized(x, mode, **how):
    return F.interpolate(x, size=(7, 25), mode=mode, **how), F.interpolate(x, None, (0.6, 1.7), mode, **how)


def warped(x, theta, **how):
    return F.grid_sample(x, F.affine_grid(theta, x.shape, align_corners=False), align_corners=False, **how)


def attend(q, mask):
    return F.scaled_dot_product_attention(q, q.cos(), q.sin(), mask)


def hiding(x):
    """Some queries see no key."""
    return (x > -0.5) & (x[..., :1] > 0)


def by_channel(x, low, high, zero):
    scales = torch.arange(1, 4) / 16
    return torch.fake_quantize_per_channel_affine(x, scales, torch.full((3,), zero).int(), 1, low, high)


def cepstra(x):
    bands = spectrum(x).abs().pow(2).mT @ (torch.arange(9)[:, None] - torch.arange(1, 9, 2)).abs().neg().exp()
    decibels = 10 * bands.clamp(min=1e-5).log10()
    return decibels.maximum(decibels.amax() - 30) @ (torch.arange(4)[:, None] * torch.arange(3)).cos()


def spectral_convolution(x, weights):
    spectra = torch.zeros(x.shape[0], 3, x.shape[2], x.shape[3] // 2 + 1, dtype=torch.cfloat)
    modes = fft.rfft2(x)[:, :, :3, :3]
    spectra[:, :, :3, :3] = torch.einsum("bixy,ioxy->boxy", modes, torch.view_as_complex(weights))
    return fft.irfft2(spectra, x.shape[2:])


def hue(x):
    (high, which), low = x.max(1, keepdim=True), x.amin(1, keepdim=True)
    sides = (x.roll(-1, 1) - x.roll(1, 1)).gather(1, which) / (high - low)
    return ((sides + 2 * which) / 6 + 0.3) % 1


def softmax_by_segment(x):
    at = ids(x[:, :1], 5).expand_as(x)
    shifted = (x - x.new_full((5, 3), -torch.inf).scatter_reduce(0, at, x, "amax").gather(0, at)).exp()
    return shifted / x.new_zeros(5, 3).scatter_add(0, at, shifted).gather(0, at)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *x):
        return tuple(tensor for _, tensor in leaves(self.function(*x)))


# torch.export itself fails on these at free sizes, or narrows them.
NO_FREE_PROGRAM = (
    "affine warp", "volume warp", "fake quantization", "fake quantization by channel", "euclidean cdist",
    "windows", "trained scales",
)  # fmt: skip
CASES = {
    "stft": ("b,t", lambda x: (spectrum(x).abs(), spectrum(x[0], normalized=True, onesided=False))),
    "stft of a short window": ("b,t", lambda x: torch.stft(x, 16, 5, 10, center=False, return_complex=True)),
    "istft": ("b,t", lambda x: torch.istft(spectrum(x) * 2, 16, 4, window=torch.hann_window(16))),
    "istft of a length": (
        "2,9,12 2,9,12",
        lambda m, p: torch.istft(torch.polar(m, p), 16, 5, window=torch.hann_window(16), length=60),
    ),
    "fft convolution": ("b,n b,n", lambda x, y: fft.irfft(fft.rfft(x, 64) * fft.rfft(y, 64).conj(), 64)),
    "fft round trip": ("b,n", lambda x: (fft.irfft(fft.rfft(x) * 2, x.shape[1]), fft.ifft(fft.fft(x)).real)),
    "fft2": ("1,2,h,w", lambda x: fft.fftshift(fft.fft2(x, norm="ortho"), dim=(-2, -1)).abs()),
    "fourier unit": ("b,h,w", lambda x: fft.irfft2(fft.rfft2(x).conj() * 1j, x.shape[1:])),
    "phase": ("b,16", lambda x: fft.rfft(x).angle()),
    "complex": (
        "b,n b,n",
        lambda a, b: (
            (z := torch.complex(a, b)) / (z + 3j) - (1j * a).exp() * z**2,
            torch.where(a > 0, z, 1)[:, 1:].sum(1).imag,
            torch.einsum("bi,bj->bij", z, z.conj()),
            F.pad(z, (1, 2)).sgn().unsqueeze(1),
        ),
    ),
    "frames": ("b,t", lambda x: x.unfold(1, 16, 5)),
    "bilinear antialiased": ("b,2,h,w", lambda x: resized(x, "bilinear", antialias=True)),
    "bicubic antialiased": ("1,2,h,w", lambda x: resized(x, "bicubic", antialias=True, align_corners=True)),
    "bilinear": ("1,2,h,w", lambda x: (resized(x, "bilinear"), resized(x, "bilinear", align_corners=True))),
    "bicubic": ("1,2,h,w", lambda x: resized(x, "bicubic")),
    "area": ("1,2,h,w", lambda x: F.interpolate(x, (7, 25), mode="area")),
    "nearest": ("1,2,h,w", lambda x: (resized(x, "nearest"), resized(x, "nearest-exact"))),
    "linear": ("b,2,n", lambda x: F.interpolate(x, scale_factor=1.7, mode="linear")),
    "trilinear": ("1,2,3,h,w", lambda x: F.interpolate(x, scale_factor=1.5, mode="trilinear")),
    "patches": ("b,2,h,w", lambda x: F.fold(F.unfold(x, 3, 1, 1, 2), x.shape[2:], 3, 1, 1, 2)),
    "affine warp": ("b,2,h,w b,2,3", lambda x, theta: warped(x, theta, padding_mode="reflection")),
    "volume warp": ("1,2,3,h,w 1,3,4", warped),
    "adaptive max": ("b,2,h,w", lambda x: F.adaptive_max_pool2d(x.round(), (3, 7), return_indices=True)),
    "adaptive in 1 and 3": (
        "b,2,3,h,w",
        lambda x: (
            F.adaptive_avg_pool3d(x, 2),
            F.adaptive_max_pool3d(x, 1),
            F.adaptive_avg_pool1d(x[0, 0], 4),
        ),
    ),
    "divisor": ("b,2,h,w", lambda x: F.avg_pool2d(x, 3, 2, 1, divisor_override=2)),
    "fake quantization": (
        "b,3,n",
        lambda x: [
            torch.fake_quantize_per_tensor_affine(x, 1 / 64, *how)
            for how in ((0, -127, 127), (3, 0, 15), (128, 0, 255), (0, -32768, 32767))
        ],
    ),
    "fake quantization by channel": ("b,3,n", lambda x: (by_channel(x, -8, 7, 0), by_channel(x, 0, 255, 9))),
    "scatter": (
        "5,3 n,3",
        lambda x, src: [scattered(x, src, how, include_self=False) for how in ("mean", "amax", "prod")],
    ),
    "scatter with itself": ("5,3 n,3", lambda x, src: [scattered(x, src, how) for how in ("mean", "amin")]),
    "index_reduce": (
        "3,5 3,n",
        lambda x, src: (x.index_reduce(1, ids(src[0], 5), src, "mean"), x.index_add(1, ids(src[0], 5), src)),
    ),
    "masked_scatter": ("b,n", lambda x: x.masked_scatter(x > 0, x.cos())),
    "segments": ("6,2 n", lambda x, cuts: [segments(x, cuts, how) for how in ("mean", "max")]),
    "bags": ("7,3 t n", lambda *x: [bags(*x, mode=how, padding_idx=2) for how in ("mean", "max")]),
    "weighted bags": (
        "7,3 b,4",
        lambda table, x: F.embedding_bag(ids(x, 7), table, mode="sum", per_sample_weights=x),
    ),
    "searches": (
        "b,n b,4",
        lambda x, y: (torch.searchsorted(x.sort()[0], y), torch.bucketize(y, x[0].sort()[0])),
    ),
    "stable sort": (
        "b,n",
        lambda x: (x.round().sort(stable=True, descending=True), (x > 0).argsort(stable=True)),
    ),
    "order statistics": ("b,n", lambda x: (x.kthvalue(3), x.median(1), x.median(), x.round().mode()[0])),
    "quantile": ("b,n", lambda x: (x.quantile(0.3, 1), x.where(x < 1, torch.nan).nanmedian(1)[0])),
    "cumulative": ("b,n", lambda x: (x.cumprod(1), x.round().cummin(1), (60 * x).logcumsumexp(1))),
    "repeats": (
        "b,3 3",
        lambda x, y: (
            x.repeat_interleave(F.pad(offsets(y, 9), (0, 1), value=9).diff(), 1, output_size=9),
            x.repeat_interleave(2, 0),
        ),
    ),
    "inverse": ("b,4,4", lambda a: (regular(a).inverse(), regular(a).det(), regular(a).slogdet())),
    "solve": (
        "b,3,3 b,3,n",
        lambda a, y: (linalg.solve(regular(a), y), linalg.solve(regular(a[0]), y[0, :, 0])),
    ),
    "cholesky": (
        "b,3,3 b,3,n",
        lambda a, y: linalg.solve_triangular(linalg.cholesky(definite(a)), y, upper=False),
    ),
    "qr": ("b,4,3", linalg.qr),
    "cdist": ("b,n,3 b,4,3", lambda x, y: [torch.cdist(x, y, p) for p in (1, 3, torch.inf)]),
    "euclidean cdist": ("n,3 30,3", torch.cdist),
    "pdist": ("n,3", F.pdist),
    "hidden rows": ("b,2,n,4", lambda q: attend(q, hiding(q @ q.cos().mT))),
    "rows hidden by -inf": ("b,2,n,4", lambda q: attend(q, hiding(q @ q.cos().mT).float().log())),
    "attention without heads": ("b,n,4", lambda q: attend(q, hiding(q @ q.cos().mT))),
    "accumulating writes": ("5,3 n,3", lambda x, src: x.index_put([ids(src[:, 0], 5)], src, accumulate=True)),
    "roll by a size": ("b,n", lambda x: x.roll(x.shape[1] // 3, 1)),
    "cepstra": ("b,t", cepstra),
    "real stft": (
        "b,t",
        lambda x: torch.stft(x, 16, 4, window=torch.hamming_window(16), return_complex=False),
    ),
    "windows": (
        "b,n",
        lambda x: [
            x * getattr(torch, f"{name}_window")(x.shape[1], periodic)
            for name in ("hann", "hamming", "blackman", "bartlett", "kaiser")
            for periodic in (False, True)
        ],
    ),
    "trained scales": (
        "b,3,n",
        lambda x: (
            torch.fake_quantize_per_tensor_affine(x, torch.tensor(1 / 8), torch.tensor(0).int(), -8, 7),
            torch._fake_quantize_learnable_per_tensor_affine(x, torch.ones(1) / 8, torch.ones(1), 0, 15),
        ),
    ),
    "spectral convolution": ("b,2,h,w 2,3,3,3,2", spectral_convolution),
    "rotary": (
        "b,n,4,2",
        lambda x: (
            torch.view_as_complex(x) * torch.polar(torch.ones(()), torch.arange(x.shape[1])[:, None] / 7)
        ),
    ),
    "hue": ("b,3,h,w", hue),
    "pooled lines": ("b,2,n", lambda x: (F.adaptive_avg_pool1d(x, 5), F.interpolate(x, 9, mode="area"))),
    "bicubic warp": ("b,2,h,w b,5,n,2", lambda x, grid: F.grid_sample(x, grid, "bicubic", "border", True)),
    "counts": (
        "n",
        lambda x: (x.histc(4, -1, 1), F.one_hot(ids(x, 5), 5).sum(0), (x > 0).nonzero_static(size=4)),
    ),
    "softmax by segment": ("n,3", softmax_by_segment),
    "whole extremes": ("b,n", lambda x: (x.amax(), x.amin(keepdim=True), x.topk(x.shape[1] // 2))),
    "repeats by a size": ("b,n", lambda x: (x.repeat_interleave(3), x.repeat_interleave(x.shape[0], 1))),
    "soft targets": (
        "n,4 n,4",
        lambda x, y: [
            F.cross_entropy(x, t, x[0].exp(), ignore_index=-1, label_smoothing=0.1)
            for t in (y.softmax(1), ids(y[:, 0], 5) - 1)
        ],
    ),
    "special": ("b,n", lambda x: (x.lgamma(), (x.abs() + 0.1).digamma(), (x.tanh() * 0.99).erfinv(), x.i0())),
}
