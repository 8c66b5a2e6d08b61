"""What a run pays for memory. Page faults are counted here, and nothing is timed."""

import platform

import pytest
from support import QUICK, xbench

from xbench.results import files

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it sets glibc's options")


def pays_page_faults(command):
    assert xbench(f"{command} {QUICK} --save a.json").code == 0
    return [cell.fault_share > 0 for _, cell in files.read("a.json").cells()]


def test_a_large_result_pays_unless_memory_is_kept_or_the_code_has_its_own():
    codes = "'x.abs()' 'torch.abs(x, out=y)'"
    setup = "x = torch.ones(9 << 20); y = torch.empty_like(x)"
    paid = pays_page_faults(f"expr {codes} -s '{setup}' -b torch,torch:allocator=keep --no-check")
    assert paid == [True, False, False, False]


def test_room_that_earlier_work_left_in_the_heap_spares_it_nothing():
    setup = "blocks = [bytearray(1 << 20) for _ in range(80)]; last = blocks.pop(); del blocks"
    assert pays_page_faults(f"expr 'np.ones(36 << 20, bool)' -s '{setup}' -b numpy") == [True]


def test_a_cell_pays_the_same_beside_others_in_its_process():
    assert pays_page_faults("create --op ones --size 7M,9M,1K -b torch") == [False, True, False]


def test_only_keep_takes_numpys_huge_pages_away():
    code = "'import os; assert \"NUMPY_MADVISE_HUGEPAGE\" not in os.environ'"
    targets = "numpy,numpy:allocator=system,numpy:allocator=keep"
    outcome = xbench(f"expr {code} -b {targets} {QUICK} --format csv")
    assert outcome.column("status") == ["ok", "ok", "failed"]
