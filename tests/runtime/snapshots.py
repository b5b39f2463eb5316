"""A program for test_host.py: it uses Kinema, and prints what each use changed in its process."""

import ctypes
import json
import logging
import os
import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch._dynamo  # timm and the optimisers import it, and it sets a variable and loggers of torch's own

libc = ctypes.CDLL(None)


class MallocInfo(ctypes.Structure):
    _fields_ = [(f"field{number}", ctypes.c_int) for number in range(10)]


def maps_large_blocks():
    """Whether glibc gives a large block a mapping of its own, which the fourth field counts."""
    if not hasattr(libc, "mallinfo"):
        return None
    libc.mallinfo.restype = MallocInfo
    before = libc.mallinfo().field3
    block = np.empty(2**30, np.uint8)
    return libc.mallinfo().field3 > before and block.size > 0


def snapshot():
    loggers = [
        logging.root,
        *map(logging.getLogger, ["kinema", "torch.distributed.elastic.multiprocessing.api"]),
    ]
    with ThreadPoolExecutor(1) as new_thread:
        threads = torch.get_num_threads(), new_thread.submit(torch.get_num_threads).result()
    return {
        "allocator": maps_large_blocks(),
        "threads": threads,
        "logging": [(x.level, x.propagate, x.handlers[:], x.filters[:]) for x in loggers],
        "logging switch": logging.root.manager.disable,
        "signals": [signal.getsignal(number) for number in signal.Signals],
        "torch's generator": torch.get_rng_state().tolist(),
        "NumPy's generator": np.random.get_state()[1].tolist() + list(np.random.get_state()[2:]),
        "Python's generator": random.getstate(),
        "environment": dict(os.environ),
        "streams": [(stream, stream.errors) for stream in (sys.stdout, sys.stderr)],
    }


torch.set_num_threads(3)
changes, names = {}, {"maps_large_blocks": maps_large_blocks}
for use in sys.argv[1:]:
    before = snapshot()
    exec(use, names)
    changes[use] = [name for name, value in snapshot().items() if value != before[name]]
print(json.dumps(changes))
