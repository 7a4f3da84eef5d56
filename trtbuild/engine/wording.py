"""Turn TensorRT's assertions and log lines into reasons that a person can read."""

import re

NOT_IMPLEMENTED = "the operator is not implemented"
NO_PLUGIN = "it is neither an operator that the parser knows nor a loaded plugin"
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


def parser_reason(text: str) -> str:
    if text.strip().removeprefix("Assertion failed: ") == "false":
        return NOT_IMPLEMENTED
    if "Plugin not found" in text:
        return NO_PLUGIN
    sentence = _QUOTED.search(text) or _AFTER_CONDITION.match(text)
    return readable(sentence[1] if sentence else text)


def readable(line: str) -> str:
    """One line, without source positions, error codes or the suffixes of derived names."""
    for noise in _NOISE:
        line = re.sub(noise, "", line)
    line = " ".join(line.split()).rstrip(".!")
    return line if len(line) <= _LONGEST else line[: _LONGEST - 3] + "..."
