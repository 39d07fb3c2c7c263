"""Runs the generator's jobs one after another, each with an optimizer: `in_turn 2 SEED...`."""

import gc
import sys
import types
from dataclasses import replace

import ranks
import torch.distributed as dist

from devtools.jobs import draws, programs, signatures

MENU = signatures.menu()


def in_turn():
    meshes = {}
    for seed in sys.argv[3:]:
        spec = draws.draw(int(seed), MENU)
        if spec.optimizer == "none":
            spec = replace(spec, optimizer="SGD")
        job = sys.modules["job"] = types.ModuleType("job")
        exec(compile(programs.source(spec), f"seed_{seed}.py", "exec"), vars(job))
        job.MESHES = meshes
        job.run(dist.get_rank(), True)
        print(f"rank {dist.get_rank()} ran seed {seed}, of {spec.steps} steps", flush=True)
        del job, sys.modules["job"]
        gc.collect()
        gc.freeze()  # so that the next job's collections pass over torch
    dist.barrier()


if __name__ == "__main__":
    ranks.start(globals())
