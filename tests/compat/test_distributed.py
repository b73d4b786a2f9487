from pathlib import Path

from helpers import run_python

SCRIPT = """
import time
from datetime import timedelta
from multiprocessing import get_context
from pathlib import Path

import torch

from insulator_cli import defer_registration

defer_registration()
from insulator_plugin.compat.distributed import call_on_rank_0


def read_slowly():
    time.sleep(3)
    return "data"


def run_rank(rank):
    store = torch.distributed.FileStore("store", 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    torch.distributed.group.WORLD.set_timeout(timedelta(seconds=1))
    Path(f"{rank}.txt").write_text(call_on_rank_0(read_slowly))


processes = [get_context("fork").Process(target=run_rank, args=[rank]) for rank in range(2)]
for process in processes:
    process.start()
for process in processes:
    process.join()
"""


def test_ranks_wait_for_rank_0_beyond_the_timeout_of_their_process_group():
    run_python("-c", SCRIPT)
    assert Path("0.txt").read_text() == Path("1.txt").read_text() == "data"
