"""Colour spaces, and adjustments of hue, saturation and contrast. Channels are on the last axis."""

from trtbuild.rewrite.terms import Term
from trtbuild.sources.tf.handlers.call import Call, formula


def _brightest_and_chroma(rgb: Term) -> tuple[Term, Term]:
    brightest = rgb.reduce("Max", [-1], keep=True)
    return brightest, brightest - rgb.reduce("Min", [-1], keep=True)


def _share(part: Term, whole: Term) -> Term:
    """Zero where `whole` is not positive."""
    return (part / whole.where(whole > 0, 1)).where(whole > 0, 0)


def _hue(rgb: Term, brightest: Term, chroma: Term) -> Term:
    """In turns, from 0 to 1."""
    red, green, blue = (rgb.take([channel], -1) for channel in range(3))
    rest = (blue - red + chroma * 2).where(green.equals(brightest), red - green + chroma * 4)
    hue = _share((green - blue).where(red.equals(brightest), rest), chroma * 6)
    return (hue + 1).where(hue < 0, hue)


def _rgb(hue: Term, brightest: Term, chroma: Term) -> Term:
    ramps = (((hue * 6 - [3, 2, 4]).op("Abs") - [1, 2, 2]) * [1, -1, -1]).clip(0, 1)
    return brightest + chroma * (ramps - 1)


@formula("RGBToHSV")
def rgb_to_hsv(call: Call) -> Term:
    brightest, chroma = _brightest_and_chroma(rgb := call.input())
    return _hue(rgb, brightest, chroma).op("Concat", _share(chroma, brightest), brightest, axis=-1)


@formula("HSVToRGB")
def hsv_to_rgb(call: Call) -> Term:
    hue, saturation, brightest = (call.input().take([channel], -1) for channel in range(3))
    return _rgb(hue, brightest, saturation * brightest)


@formula("AdjustHue")
def adjust_hue(call: Call) -> Term:
    brightest, chroma = _brightest_and_chroma(rgb := call.input())
    hue = _hue(rgb, brightest, chroma) + call.input(1).to(rgb.dtype)
    return _rgb(hue - hue.op("Floor"), brightest, chroma)


@formula("AdjustSaturation")
def adjust_saturation(call: Call) -> Term:
    brightest, chroma = _brightest_and_chroma(rgb := call.input())
    saturation = (_share(chroma, brightest) * call.input(1).to(rgb.dtype)).clip(0, 1)
    return brightest - saturation * brightest * _share(brightest - rgb, chroma)


@formula("AdjustContrastv2")
def adjust_contrast(call: Call) -> Term:
    mean = call.input().reduce("Mean", [-3, -2], keep=True)
    return (call.input() - mean) * call.input(1).to(mean.dtype) + mean
