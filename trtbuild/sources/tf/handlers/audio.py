"""The spectrogram and MFCC operators of `tf.audio`'s speech models."""

import numpy as np

from trtbuild.graph import Array
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.terms import Term
from trtbuild.sources.tf.handlers.call import Call, formula
from trtbuild.sources.tf.handlers.fourier import transformed

_LEAST_ENERGY = 1e-12


@formula("AudioSpectrogram", opset=17)
def spectrogram(call: Call) -> Term:
    window, stride = call.attrs["window_size"], call.attrs["stride"]
    count = call.greater(call.size(0) + (stride - window), 0) // stride
    positions = (call.arange(count) * stride).unsqueeze(1) + call.arange(window)
    frames = call.input().transpose(1, 0).take(positions, 1) * np.hanning(window + 1)[:-1]
    frames = frames.pad(3, 2, 0, (1 << (window - 1).bit_length()) - window)
    spectrum = transformed(frames.trailing(1), 2, onesided=1)
    power = (spectrum * spectrum).reduce("Sum", [3])
    return power if call.attrs["magnitude_squared"] else power.op("Sqrt")


@formula("Mfcc")
def cepstrum(call: Call) -> Term:
    if (bins := call.fixed(2)) is None:
        raise DeclinedError("its spectrogram must have a fixed number of bins")
    bands, x = call.attrs["filterbank_channel_count"], call.input()
    energies = x.op("Sqrt").op("MatMul", x.like(_mel_filters(call, bins, bands)))
    angles = np.outer(np.arange(bands) + 0.5, np.arange(call.attrs["dct_coefficient_count"])) * np.pi / bands
    cosines = np.sqrt(2 / bands) * np.cos(angles)
    return energies.at_least(_LEAST_ENERGY).op("Log").op("MatMul", x.like(cosines))


def _mel_filters(call: Call, bins: int, bands: int) -> Array:
    low, high = call.attrs["lower_frequency_limit"], call.attrs["upper_frequency_limit"]
    hertz_per_bin = call.constant(1).item() / 2 / (bins - 1)
    mels = np.log1p(np.arange(bins) * hertz_per_bin / 700)
    edges, spacing = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, retstep=True)
    filters: Array = np.maximum(1 - np.abs(mels[:, None] - edges[1:-1]) / spacing, 0)
    filters[: int(1.5 + low / hertz_per_bin)] = filters[int(high / hertz_per_bin) + 1 :] = 0
    return filters
