"""Small networks of well-known kinds, with seeded weights, as PyTorch exports them."""

import io
import warnings

import onnx
import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

from trtbuild import graph


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(2, 2, 3, padding=1) for _ in range(4))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2, 2, 2, 2) for _ in range(3))
        self.merge = nn.ModuleList(nn.Conv2d(4, 2, 3, padding=1) for _ in range(3))

    def forward(self, x):
        skips = [self.down[0](x)]
        for conv in self.down[1:]:
            skips.append(conv(F.max_pool2d(skips[-1], 2)).relu())
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], 1))
        return x


class FPN(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(nn.Conv2d(2, 2, 3, 2, 1) for _ in range(4))

    def forward(self, x):
        levels = [x]
        for stage in self.stages:
            levels.append(stage(levels[-1]).relu())
        top = levels[4]
        for level in (levels[3], levels[2]):
            top = level + F.interpolate(top, scale_factor=2.0)
        return levels[1] + F.interpolate(top, size=levels[1].shape[2:])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.norm = nn.Linear(8, 24), nn.LayerNorm(8)

    def forward(self, x, mask=None):
        batch, tokens, _ = x.shape
        q, k, v = self.qkv(self.norm(x)).reshape(batch, tokens, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
        return x + F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).reshape(batch, tokens, 8)


class ViT(nn.Module):
    """Its positions are fixed, so it runs on any grid of 36 patches."""

    def __init__(self):
        super().__init__()
        self.patches, self.block = nn.Conv2d(2, 8, 4, 4), Attention()
        self.token, self.positions = nn.Parameter(torch.randn(1, 1, 8)), nn.Parameter(torch.randn(1, 37, 8))

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        return self.block(torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions)[:, 0]


class Swin(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.block = nn.Conv2d(2, 8, 2, 2), Attention()

    def forward(self, x):
        x = torch.roll(self.patches(x).permute(0, 2, 3, 1), (-1, -1), (1, 2))
        batch, h, w, channels = x.shape
        windows = x.reshape(batch, h // 3, 3, w // 3, 3, channels).transpose(2, 3).reshape(-1, 9, channels)
        batch = (windows.shape[0] / (h * w / 3 / 3)).long()
        x = self.block(windows).reshape(batch, h // 3, w // 3, 3, 3, -1).transpose(2, 3)
        return x.reshape(batch, h, w, -1)


class TextEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.block = nn.Embedding(9, 8), nn.Embedding(30, 8), Attention()
        self.register_buffer("positions", torch.arange(30)[None])

    def forward(self, x):
        hidden = self.words(x) + self.places(self.positions[:, : x.shape[1]])
        return self.block(hidden, (x > 0)[:, None, None, :])


class SpeechRNN(nn.Module):
    """A strided convolution, frames stacked in threes, then recurrent layers."""

    def __init__(self):
        super().__init__()
        self.front, self.gru = nn.Conv1d(2, 2, 5, 2), nn.GRU(8, 4, batch_first=True)
        self.lstm = nn.LSTM(6, 4, bidirectional=True, batch_first=True)

    def forward(self, x):
        x = self.front(x).transpose(1, 2)
        return self.gru(self.lstm(x.reshape(x.shape[0], -1, 6))[0])[0]


def exported(kind, example, axes):
    """`axes` names the free axes of the one input, `x`."""
    torch.manual_seed(0)
    file = io.BytesIO()
    sample = torch.ones(example, dtype=torch.int64 if kind is TextEncoder else torch.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            kind().eval(), (sample,), file, input_names=["x"], dynamic_axes={"x": axes}, dynamo=False
        )
    return graph.from_proto(onnx.load_from_string(file.getvalue()))
