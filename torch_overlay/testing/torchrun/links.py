"""Connect the processes that torchrun launched: each follower to the leader, which is rank 0.

The launcher's store only passes on the leader's port. A socket of their own tells either side
at once when the other has died, which a store cannot.
"""

from __future__ import annotations

import json
import os
import secrets
import socket
import time
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.connection import Connection
from typing import Any

import pytest

from ..devices.placements import Member

GATHER_TIMEOUT = 300.0
TOKEN_TIMEOUT = 10.0


@dataclass(frozen=True)
class Meeting:
    store: Any  # kept, since without torchrun's own store rank 0 is the server
    prefix: str
    token: bytes


def on_loopback() -> bool:
    """Whether all launched ranks are on this machine."""
    address = os.environ["MASTER_ADDR"]
    one_node = os.environ.get("LOCAL_WORLD_SIZE") == os.environ["WORLD_SIZE"]
    return one_node or address in ("localhost", "::1") or address.startswith("127.")


def _open_store(rank: int) -> tuple[Any, str]:
    import torch.distributed as dist

    store, _, _ = next(dist.rendezvous("env://", timeout=timedelta(seconds=GATHER_TIMEOUT)))
    # torchrun's store outlives us: a launched script may run pytest twice, or be restarted.
    base = f"torch-overlay/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
    return store, f"{base}/{store.add(f'{base}/sessions/{rank}', 1)}"


def _connection(link: socket.socket) -> Connection:
    link.setblocking(True)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return Connection(link.detach())


def _listen() -> socket.socket:
    if on_loopback():
        return socket.create_server(("127.0.0.1", 0))
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server(("", 0))


def gather(size: int) -> tuple[Meeting, dict[int, tuple[Connection, Member]]]:
    """As the leader, wait for every follower."""
    followers: dict[int, tuple[Connection, Member]] = {}
    try:
        meeting = Meeting(*_open_store(0), secrets.token_hex(16).encode())
        with _listen() as server:
            invitation = {"port": server.getsockname()[1], "token": meeting.token.decode()}
            meeting.store.set(f"{meeting.prefix}/leader", json.dumps(invitation))
            deadline = time.monotonic() + GATHER_TIMEOUT
            while len(followers) < size - 1:
                server.settimeout(max(deadline - time.monotonic(), 0.001))
                link, _ = server.accept()
                if _knows_token(link, meeting.token):
                    connection = _connection(link)
                    rank, member = connection.recv()
                    followers[rank] = connection, member
                link.close()
    except (OSError, EOFError, RuntimeError) as error:
        missing = ", ".join(str(rank) for rank in range(1, size) if rank not in followers)
        raise pytest.UsageError(
            f"launched ranks {missing} did not reach rank 0 ({error}). Look at their output, and"
            " run the same pytest command on every node."
        ) from None
    return meeting, followers


def _knows_token(link: socket.socket, token: bytes) -> bool:
    """Nothing is unpickled from a connection that has not read the job's store."""
    link.settimeout(TOKEN_TIMEOUT)
    try:
        with link.makefile("rb", buffering=0) as stream:
            return secrets.compare_digest(stream.readline(len(token)), token)
    except OSError:
        return False


def report_in(rank: int, member: Member) -> Connection:
    """As a follower, find the leader."""
    try:
        store, prefix = _open_store(rank)
        invitation = json.loads(store.get(f"{prefix}/leader"))
        host = "127.0.0.1" if on_loopback() else os.environ["MASTER_ADDR"]
        link = socket.create_connection((host, invitation["port"]), GATHER_TIMEOUT)
        link.sendall(invitation["token"].encode())
        connection = _connection(link)
        connection.send((rank, member))
    except (OSError, RuntimeError) as error:
        raise pytest.UsageError(
            f"launched rank {rank} cannot reach rank 0 ({error}). Look at that rank's output, and"
            " let the nodes reach each other on any TCP port."
        ) from None
    return connection
