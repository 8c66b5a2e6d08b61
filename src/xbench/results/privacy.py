"""Results are shared, so they hold no secret, and no path that has the user's name in it."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import chain
from typing import Any, TypeVar

import msgspec

Saved = TypeVar("Saved")

MASK = "<masked "
PERFORMANCE_VARIABLE = re.compile(
    r"(G?OMP|KMP|MKL|DNNL|ONEDNN|IDEEP|OPENBLAS|GOTO|BLIS|VECLIB|TBB|NUMBA|NUMEXPR|NPY|NUMPY|ATEN"
    r"|(PY)?TORCH[A-Z]*|TRITON|XLA|JAX|TF|MGE|MGB|ORT|OV|CUDA|CUDNN|CUBLAS|NVIDIA|HIP|MIOPEN|HSA"
    r"|MALLOC|MIMALLOC|TCMALLOC|GLIBC|LD|LRU)_.*|PYTHON[A-Z_]*"
)
SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASS(W|PHRASE|$)|PWD|KEY|AUTH(?!OR)|CREDENTIAL|LICENSE|^TF_VAR_", re.I
)
HARMLESS_VALUE = re.compile(r"\d{0,3}|on|off|true|false|yes|no", re.I)
URL_SECRETS = re.compile(
    r"(?<=://)(?!git@)[^/\s<]+(?=@)"  # a user and a password, which may hold an @ itself
    r"|(?<=[?&])[\w-]*(token|key|sig|credential)[\w-]*=[^&\s'\"<]+",
    re.I,
)
# A shorter value is masked only beside its variable's name, as any text may hold it by chance.
SHORTEST_SECRET, SHORTEST_OTHER = 6, 16
# Fields that hold only xbench's own words, which must stay even if a secret is spelt like one.
OWN_WORDS = (
    "format",
    "operator",
    "dtype",
    "display",
    "estimator",
    "status",
    "verdict",
    "note_kinds",
)


def shown_value(name: str, value: str) -> str:
    """An environment variable's value, or a mask if that may be a secret."""
    is_harmless = PERFORMANCE_VARIABLE.fullmatch(name) or HARMLESS_VALUE.fullmatch(value)
    return value if is_harmless and not SECRET_NAME.search(name) else _mask(value)


@cache
def _mask(secret: str) -> str:
    """The mask changes with the secret. The hash is slow and short, so that guesses tell little."""
    digest = hashlib.pbkdf2_hmac("sha256", os.fsencode(secret), b"xbench", 200_000)
    return f"{MASK}{digest.hex()[:6]}>"


def without_home(text: str) -> str:
    home = os.path.expanduser("~").rstrip("/")
    return re.sub(rf"(?<![\w./~-]){re.escape(home)}(?![\w-]|\.\w)", "~", text) if home else text


class Privacy:
    """Cleans whatever a run saves or prints, given its targets' environment variables."""

    def __init__(self, variables: Iterable[Mapping[str, str]] = ()) -> None:
        self._masks: dict[str, str] = {}
        for name, value in chain.from_iterable(each.items() for each in variables):
            if (shown := shown_value(name, value)) == value:
                continue
            for spelling in (value, value.replace(",", "\\,")):  # -b has its commas escaped
                if len(value) >= (SHORTEST_SECRET if SECRET_NAME.search(name) else SHORTEST_OTHER):
                    self._masks[spelling] = shown
                self._masks[f"{name}={spelling}"] = f"{name}={shown}"

    def text(self, text: str) -> str:
        for secret in sorted(self._masks, key=len, reverse=True):
            text = text.replace(secret, self._masks[secret])
        return without_home(URL_SECRETS.sub(lambda found: _mask(found[0]), text))

    def cleaned(self, saved: Saved) -> Saved:
        """A document or a result, with every text cleaned that is not one of xbench's own words."""
        return msgspec.convert(self._cleaned(msgspec.to_builtins(saved)), type(saved))

    def _cleaned(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                without_home(key): item if key in OWN_WORDS else self._cleaned(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return list(map(self._cleaned, value))
        return self.text(value) if isinstance(value, str) else value
