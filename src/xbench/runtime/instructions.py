"""Whether this CPU can compute in a narrow dtype. Only Linux tells."""

import re
from contextlib import suppress
from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo")
# On x86 and on Arm. F16C only converts, so it does not count.
FLAGS = {
    "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
    "float16": {"avx512_fp16", "amx_fp16", "asimdhp"},
    "int8": {"avx512_vnni", "avx_vnni", "amx_int8", "asimddp"},
}


def lacks(dtype: str) -> bool:
    with suppress(OSError):
        if flags := re.search(r"(?m)^(?:flags|Features)\s*:(.*)", CPU_INFO.read_text()):
            return FLAGS[dtype].isdisjoint(flags[1].split())
    return False
