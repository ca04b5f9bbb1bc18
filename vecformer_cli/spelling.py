"""Messages name a setting by its flag. Outside the shell, this respells it as the keyword."""

import re
from contextvars import ContextVar

IN_SHELL = ContextVar("in_shell", default=False)

_KEYWORDS = {"from": "start_from", "input": "adata", "pretrain-epochs": "pretrain.epochs"}
_SWITCHES = "force|resume|directed|codes|pool|tensorboard|allow-unmeasured|include-trained"
_PROSE = (  # words that follow a flag and are not its value
    "and|are|as|can|does|for|from|has|if|in|is|leaves|makes|must|names|on|or|out|overrides|replaces|says|"
    "sets|shapes|so|takes|tests|that|the|to|where|with|without|would|chooses|keeps|needs|resumes|given|each|"
    "retraces|multiples"
)
_WORD = r"""(?:'[^']*'|"'"|[^\s'"]*[^\s'".,;:)])+"""
_FLAG = (
    rf"(?<![\w'\"/=-])--(?:({_SWITCHES})\b|([a-z][a-z-]*)(?: (?!--|(?:{_PROSE})\b(?![-./=]\w)|\()({_WORD}))?)"
)
_COMMAND = rf"vecformer (vcc build-graph|vcc predict|pretrain|finetune|compare|tune)\b((?: {_FLAG})*)"


def for_caller(message: str) -> str:
    if IN_SHELL.get():
        return message
    return re.sub(_FLAG, _as_keyword, re.sub(_COMMAND, _as_call, message))


def _as_call(command: re.Match[str]) -> str:
    name = f"vecformer.{command[1]}".replace(".vcc ", "_vcc.").replace("-", "_")
    return f"{name}({', '.join(map(_as_keyword, re.finditer(_FLAG, command[2])))})"


def _as_keyword(flag: re.Match[str]) -> str:
    name, value = flag[1] or flag[2], flag[3] and re.sub(r"""'([^']*)'|"(')\"""", r"\1\2", flag[3])
    if name == "set" and value:
        name, *given = value.split("=", 1)
        value = given[0] if given else None
    if name == "where" and value:
        return f"where={dict([value.partition('=')[::2]])}"
    name = _KEYWORDS.get(name, name).replace("-", "_")
    if flag[1] or value in ("true", "false"):
        value = str(value != "false")
    elif value is None:
        return f"`{name}`"
    elif not re.fullmatch(r"-?[\d.]+", value):
        value = repr(value)
    return f"settings={{'{name}': {value}}}" if "." in name else f"{name}={value}"
