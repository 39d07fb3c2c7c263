"""Jobs without a wrapper: `single.py JOB`. The tests' fix adds `torch._factor`, which they use."""

import copy
import itertools
import logging
import os
import signal
import sys
import threading
import time

import torch
from torch import nn

try:
    from torch._factor import factor
except ImportError:

    def factor():
        return 1


def trainer(kind=torch.optim.SGD):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    optimizer = kind(model.parameters(), lr=0.1)

    def step(scale=1):
        optimizer.zero_grad()
        (model(torch.arange(12.0).view(3, 4).sin()).exp().mean() * scale).backward()
        optimizer.step()

    return model, optimizer, step


def gan():
    (*_, critic), (*_, generator) = trainer(), trainer(torch.optim.Adam)
    while True:
        for _ in range(5):
            critic()
        generator(factor())


def late_loss():
    """`single.py late_loss HOW`: both optimizers step, but the second loss begins in step 6."""
    (*_, first), (_, optimizer, second) = trainer(), trainer(torch.optim.AdamW)
    for number in itertools.count(1):
        first()
        if number >= 6 or sys.argv[2] == "zeros":
            second(factor() * (number >= 6))
        else:
            optimizer.step()


def two_alike():
    """A second optimizer of the same kind and parameters, whose loss has yet to begin."""
    model, _, step = trainer()
    second = torch.optim.SGD(model.parameters(), lr=0.1)
    while True:
        step()
        model.zero_grad(set_to_none=False)
        second.step()


def one_rank_gets_zeros():
    store, rank = f"file://{os.path.abspath('store')}", int(os.fork() == 0)
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    *_, step = trainer()
    while True:
        torch.distributed.barrier()
        step(rank)


def one_rank_holds_nothing():
    """As under FSDP, the second rank has no row of a head. That has yet to get a loss."""
    store, rank = f"file://{os.path.abspath('store')}", int(os.fork() == 0)
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    (*_, step), head = trainer(), nn.Linear(4, 1 - rank)
    optimizer = torch.optim.Adam(head.parameters())
    while True:
        torch.distributed.barrier()
        step()
        optimizer.step()


def crash_between_optimizers():
    (*_, first), (*_, second) = trainer(), trainer()
    for number in itertools.count(1):
        first()
        if number == 3:
            raise ValueError("in the last step")
        second()


def frozen_teacher():
    """Neither its mode nor an optimizer's own empty state is an evaluation or a load."""
    (_, optimizer, step), teacher = trainer(torch.optim.Adam), nn.Linear(4, 4).requires_grad_(False)
    optimizer.load_state_dict(optimizer.state_dict())
    while True:
        step()
        teacher.eval()


def shared_weights():
    """As in an adversarial autoencoder, whose encoder is the generator too."""
    model, _, step = trainer()
    generator = torch.optim.RMSprop(model[0].parameters())
    while True:
        for _ in range(5):
            step()
        model[0].weight.grad += factor()
        generator.step()


def wrapped_optimizer():
    """As SAM does, the wrapper has another one take its steps."""
    model, inner, step = trainer()
    wrapper = torch.optim.Optimizer(model.parameters(), {})
    wrapper.param_groups = inner.param_groups
    while True:
        step()


def buffers():
    model, _, step = trainer()
    while True:
        model[1].running_mean += factor()
        step()


def bystanders():
    """`single.py bystanders HOW`: untrained models of one class, a timer and a snapshot."""
    model, optimizer, step = trainer()
    teachers = [copy.deepcopy(model) for _ in range(2)]
    if factor() == 2:
        teachers.reverse()
    timer = nn.Module()
    timer.register_buffer("seconds", torch.tensor(time.perf_counter() * factor()))
    kept = [copy.deepcopy((model, optimizer)), nn.BatchNorm1d(2) if factor() == 2 else None]
    step()
    kept.append(average := nn.InstanceNorm1d(4, affine=True, track_running_stats=True))
    while True:
        teachers[0][1].running_mean += 1
        average.running_var += factor() if sys.argv[2] == "differ" else 1
        step()


def pickled():
    """The checkpoint holds two models and their optimizers themselves."""
    if os.path.exists("latest.pt"):
        pairs = torch.load("latest.pt")
    else:
        pairs = [trainer(kind)[:2] for kind in (torch.optim.SGD, torch.optim.Adam)]
    for number in itertools.count(1):
        for model, optimizer in pairs:
            optimizer.zero_grad()
            model(torch.arange(12.0).view(3, 4).sin()).exp().mean().backward()
            optimizer.step()
        if number == 2:
            torch.save(pairs, "latest.pt")


def crash():
    *_, step = trainer()
    step()
    raise ValueError("in step 2")


def needy(fatal=1):
    if factor() == fatal:
        os._exit(3)
    new_models()


def allergic():
    needy(fatal=2)


def new_optimizers():
    model, _, step = trainer()
    step()
    while True:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        optimizer.step()
        optimizer.step()


def new_models():
    while True:
        trainer()[-1]()


def demanding():
    from torch_overlay import fleet

    fleet.require("factor", patches=[sys.argv[2]])
    model, _, step = trainer()
    model.load_state_dict(model.state_dict())
    while True:
        step()
        model.eval().train()
        torch.save(model.state_dict(), "latest.pt")


def resuming(loads=True):
    """The fix spoils the optimizer's state as it is loaded."""
    model, optimizer, step = trainer(torch.optim.Adam)
    if loads and os.path.exists("latest.pt"):
        saved = torch.load("latest.pt")
        for state in saved["optimizer"]["state"].values():
            state["exp_avg"] *= factor()
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    for number in itertools.count(1):
        step()
        torch.save({"loss": torch.ones(())}, "metrics.pt")
        if number % 5 == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, "latest.pt")


def forgetful():
    resuming(loads=False)


def reseeded():
    """It loads weights, but not those that it saved, and its second start draws others."""
    if not os.path.exists("split.pt"):
        torch.save(torch.randperm(100), "split.pt")
    norm = nn.BatchNorm1d(4)
    norm.load_state_dict(norm.state_dict())
    resuming(loads=False)


def rounded_save():
    model, _, step = trainer()
    if os.path.exists("latest.pt"):
        model.load_state_dict(torch.load("latest.pt"))
    for number in itertools.count(1):
        step()
        if number % 5 == 0:
            torch.save({k: v.bfloat16() for k, v in model.state_dict().items()}, "latest.pt")


def cut_short():
    """`single.py cut_short HOW`: the second step after the save is not taken."""
    model, _, step = trainer()
    start, how = 0, sys.argv[2]
    if os.path.exists("latest.pt"):
        model.load_state_dict(torch.load("latest.pt"))
        start = 2
    for number in itertools.count(start + 1):
        if number == 4 and (start or how.startswith("always")):
            if how.endswith("killed"):
                os.kill(os.getpid(), signal.SIGKILL)
            return
        step()
        if number == 2:
            torch.save(model.state_dict(), "latest.pt")


def chained():
    """Each start trains one more chunk, and saves at its end. Adam's state is forgotten."""
    model, _, step = trainer(torch.optim.Adam)
    if os.path.exists("latest.pt"):
        model.load_state_dict(torch.load("latest.pt"))
    for _ in range(4):
        step()
    torch.save(model.state_dict(), "latest.pt")


def seven_steps():
    """`single.py seven_steps N`: an exact resume, from a save through a file object at step N."""
    model, _, step = trainer()
    start = 0
    if os.path.exists("latest.pt"):
        model.load_state_dict(torch.load("latest.pt"))
        start = int(sys.argv[2])
    for number in range(start + 1, 8):
        step()
        if number == int(sys.argv[2]):
            with open("latest.pt", "wb") as file:
                torch.save(model.state_dict(), file)


def log_an_error():
    try:
        raise ImportError("an optional package")
    except ImportError:
        logging.exception("going on without it")


def warming_up():
    """`single.py warming_up HOW`: it steps once before it loads its save of step 5."""
    log_an_error()
    model, optimizer, step = trainer(torch.optim.Adam)
    start = 0
    if os.path.exists("latest.pt"):
        saved, start = torch.load("latest.pt"), 5
        if sys.argv[2] == "zeros":
            for param in model.parameters():
                param.grad = torch.zeros_like(param)
            optimizer.step()
            for index, param in enumerate(model.parameters()):
                optimizer.state[param].update(saved["optimizer"]["state"][index])
        else:
            step()
            optimizer.load_state_dict(saved["optimizer"])
        model.load_state_dict(saved["model"])
    for number in range(start + 1, 8):
        step()
        if number == 5:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, "latest.pt")


def crash_after_the_save():
    """`single.py crash_after_the_save HOW`."""
    log_an_error()
    model, _, step = trainer()
    step()
    torch.save(model.state_dict(), "latest.pt")
    try:
        raise ValueError("after the save")
    except ValueError:
        if sys.argv[2] == "uncaught":
            raise
        logging.exception("giving up")
        sys.exit(1)


def wound_forward():
    """Both ranks wind a schedule forward. The second then sits idle in its first step."""
    store, rank = f"file://{os.path.abspath('store')}", int(os.fork() == 0)
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    _, optimizer, step = trainer()
    for _ in range(20):
        optimizer.step()
    for number in itertools.count(1):
        torch.distributed.barrier()
        if rank and number != 2:
            optimizer.zero_grad(set_to_none=True)
            optimizer.step()
        else:
            step()


def overflowing():
    """A fused optimizer under a scaler, whose first four steps overflow."""
    model = nn.Linear(4, 4)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler("cpu")
    for number in itertools.count(1):
        optimizer.zero_grad()
        scaler.scale(model(torch.ones(4)).sum() * (1 if number > 4 else torch.inf)).backward()
        scaler.step(optimizer)
        scaler.update()


def slow_saver():
    """`single.py slow_saver N`: the ranks meet in the closure of every Nth step, and nowhere else.

    The first rank alone saves, once the second has had time to run ahead. No step before the third
    moves a weight, so the save after the first shows nothing.
    """
    store, rank = f"file://{os.path.abspath(f'store-{os.getpid()}')}", int(os.fork() == 0)
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    torch.manual_seed(0)
    model, optimizer, _ = trainer()
    start = 0
    if os.path.exists("latest.pt"):
        start, weights = torch.load("latest.pt")
        model.load_state_dict(weights)
    for number in itertools.count(start + 1):

        def closure(number=number):
            optimizer.zero_grad()
            model(torch.arange(12.0).view(3, 4).sin()).exp().mean().backward()
            if number % int(sys.argv[2]) == 0:
                torch.distributed.barrier()

        optimizer.param_groups[0]["lr"] = 0.1 * (number > 2)
        optimizer.step(closure)
        if number % 3 == 1 and rank == 0:
            time.sleep(0.2)
            torch.save((number, model.state_dict()), "latest.pt")


def one_rank_never_steps():
    """The second rank builds its optimizer before it knows its number."""
    store, rank = f"file://{os.path.abspath('store')}", int(os.fork() == 0)
    *_, step = trainer()
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    while True:
        torch.distributed.barrier()
        if not rank:
            step()


def one_rank_serves():
    """The second rank has no optimizer, and on stock torch fails after the first has its steps."""
    store, rank = f"file://{os.path.abspath(f'store-{os.getpid()}')}", int(os.fork() == 0)
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    if rank:
        time.sleep(0.7)
        assert factor() == 2, "it cannot serve"
        return
    *_, step = trainer()
    while True:
        step()


def restarts():
    """On stock torch it fails once, after a step."""
    *_, step = trainer()
    while True:
        step()
        assert factor() == 2 or os.environ["TORCHELASTIC_RESTART_COUNT"] != "0", "it fails once"


def saves_on_a_thread():
    """Each save is written only after the next step, as a slow disk would have it."""
    torch.manual_seed(0)
    model, optimizer, step = trainer()
    optimizer.param_groups[0]["lr"] = 1e-3
    if os.path.exists("latest.pt"):
        model.load_state_dict(torch.load("latest.pt"))
    while True:
        step()
        writer = threading.Thread(
            target=torch.save, args=(copy.deepcopy(model.state_dict()), "latest.pt")
        )
        step()
        writer.start()
        writer.join()


def uneven_epochs():
    """The first rank has five batches and the second has two. The first saves after each epoch."""
    store, rank = f"file://{os.path.abspath(f'store-{os.getpid()}')}", int(os.fork() == 0)
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if os.path.exists("latest.pt"):
        model.load_state_dict(torch.load("latest.pt"))
    while True:
        with model.join():
            for _ in range(2 if rank else 5):
                optimizer.zero_grad()
                model(torch.ones(4)).square().mean().backward()
                optimizer.step()
        if not rank:
            torch.save(model.state_dict(), "latest.pt")


def compiled_whole():
    model, optimizer, _ = trainer()

    @torch.compile(fullgraph=True, backend="eager")
    def loss(x):
        model[1].eval()
        return model(x).exp().mean()

    while True:
        loss(torch.ones(3, 4)).backward()
        optimizer.step()


def needy_and():
    """`single.py needy_and JOB`: that job, which fails without the fix."""
    if factor() == 1:
        os._exit(3)
    globals()[sys.argv[2]]()


def in_a_closure():
    (model, outer, _), (*_, probe) = trainer(), trainer()
    model(torch.arange(12.0).view(3, 4).sin()).exp().mean().backward()
    while True:
        outer.step(lambda: probe(factor()))


def one_node_crashes():
    torch.distributed.init_process_group(
        "gloo", f"tcp://127.0.0.1:{sys.argv[2]}", rank=int(os.environ["RANK"]), world_size=2
    )
    *_, step = trainer()
    while True:
        step()
        if os.environ["RANK"] == "1" and factor() == 1:
            raise ValueError("on the second node")
        torch.distributed.barrier()


def all_nodes_crash():
    torch.distributed.init_process_group("gloo")
    *_, step = trainer()
    while True:
        step()
        torch.distributed.barrier()
        assert factor() == 2


globals()[sys.argv[1]]()
