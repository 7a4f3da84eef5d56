"""Turn TensorRT's assertions and log lines into reasons that a person can read, and their causes."""

import re

from trtbuild.target import Cause, Refusal, Target
from trtbuild.target.refusal import NO_PLUGIN, NOT_IMPLEMENTED

_LONGEST = 400
_NOISE = [
    r"^\s*Invalid Node - .*\n",
    r"^\s*Exception occurred in - .*\n",
    r"\[checkMacros\.cpp::catchCudaError.*",
    r"\[\w+\.(?:cpp|cu|h)::[^\]]*\] ",
    r"\b\w+::\w+: (?=Error Code)",
    r"(?:\d+: )?Error Code \d+: (?:API Usage Error|Shape Error|Internal Error|Myelin|Cask|Miscellaneous) \(",
    r"\.? ?In [\w()~<>:]+ at /?[\w/.+-]+:\d+\)?",
    r"Assertion failed: ",
    r"\s*(?:Please set k|For UINT8 quantization, the k)[A-Z_0-9]+ .*",
    r"~\d+\b",
]
# The parser writes `condition && "sentence"` or `condition: Sentence`.
_QUOTED = re.compile(r'&&\s*"(.+)"', re.DOTALL)
_AFTER_CONDITION = re.compile(r"Assertion failed: .*?(?<!:): (?=[A-Za-z])(.+)", re.DOTALL)
_CAUSES = {
    Cause.NEEDS_PLUGIN: "plugin",
    Cause.WANTS_CONSTANT: "(?i)constant|initializer|weights|trip limit",
    Cause.ABOUT_SHAPES: "(?i)dynamic|dimension|shape|static|constant|channel",
    Cause.UNBOUNDED: r"Assertion (bound >= 0|!isInFlight)",
    Cause.MANY_INDICES: "(?i:indices).*dimension|dimension.*(?i:indices)",
    Cause.LARGE_K: str(Target.largest_k),
}


def parser_refusal(text: str) -> Refusal:
    if text.strip().removeprefix("Assertion failed: ") == "false":
        return NOT_IMPLEMENTED
    if "Plugin not found" in text:
        return NO_PLUGIN
    sentence = _QUOTED.search(text) or _AFTER_CONDITION.match(text)
    return refusal(sentence[1] if sentence else text)


def refusal(line: str) -> Refusal:
    reason = readable(line)
    return Refusal(
        reason, Cause(sum(cause.value for cause, sign in _CAUSES.items() if re.search(sign, line)))
    )


def readable(line: str) -> str:
    """One line, without source positions, error codes or the suffixes of derived names."""
    for noise in _NOISE:
        line = re.sub(noise, "", line)
    line = " ".join(line.split()).rstrip(".!")
    return line if len(line) <= _LONGEST else line[: _LONGEST - 3] + "..."
