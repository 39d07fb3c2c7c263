"""Logs as launchers and terminals leave them, and the command around them."""

import io
import itertools
import json
import tracemalloc

import pytest

from torch_overlay.explain import logs

from ..installs import DDP, FIRST, overlay, write_fix


def traceback(file, function, message):
    return [
        "Traceback (most recent call last):",
        '  File "/job/träin it.py", line 9, in main',
        "    step()",
        f'  File "/env/site-packages/torch/{file}", line 5, in {function}',
        message,
    ]


INFERENCE = "RuntimeError: Inference tensors do not track version counter."
ONE_RANK = traceback("distributed/fsdp/_fsdp_param_group.py", "wait_for_unshard", INFERENCE)
OTHER = traceback("optim/adam.py", "step", "ValueError: no")


def interleaved(prefix):
    pairs = zip(OTHER, ONE_RANK, strict=True)
    return [prefix.format(rank) + pair[rank] for pair in pairs for rank in (0, 1)]


FORMS = {
    "plain": "\n".join(ONE_RANK),
    "CRLF and BOM": "\ufeff" + "\r\n".join(ONE_RANK),
    "colours": "\n".join(f"\x1b[35m{x[:9]}\x1b[1;31m{x[9:]}\x1b[0m" for x in ONE_RANK),
    "progress bar": "10%|#\r" * 5000 + "\n".join(ONE_RANK),
    "torchrun": "\n".join(interleaved("[rank{}]: ")),
    "tee": "\n".join(interleaved("[default{0}]:[rank{0}]: ")),
    "srun": "\n".join(interleaved(" {}: ")),
    "mpirun": "\n".join(interleaved("2026-01-01 10:00:00 [1,{}]<stderr>:")),
    "glued": "".join(x + "\n" * (n % 2) for n, x in enumerate(interleaved("[rank{}]: "))),
    "JSON": json.dumps({"level": "fatal", "text": "\n".join([*ONE_RANK, ""])}),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_error_gets_the_frames_of_its_own_rank(form):
    *_, last = logs.entries(io.BytesIO(FORMS[form].encode()))
    assert last.message == INFERENCE
    assert last.frames[0] == ("/job/träin it.py", "main") or form == "JSON"
    assert [function for _, function in last.frames] == ["main", "wait_for_unshard"]


def test_memory_is_flat():
    class Endless(io.RawIOBase):
        lines = (f"[rank{n}]: KeyError: {n}\n{'x' * 1000}".encode() for n in itertools.count())
        size = 0

        def readable(self):
            return True

        def readinto(self, buffer):
            # The second half is one line.
            piece = next(self.lines) if self.size < 8 << 20 else b"Error." * 1000
            piece = piece * (self.size < 16 << 20)
            buffer[: len(piece)] = piece
            self.size += len(piece)
            return len(piece)

    tracemalloc.start()
    try:
        count = sum(1 for _ in logs.entries(io.BufferedReader(Endless())))
        assert count > 5000 and tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()


def test_it_gives_the_state_and_the_command(install, tmp_path):
    (log := tmp_path / "a lög").write_text(FORMS["torchrun"])
    (fix,) = json.loads(install.succeed("explain", "--json", log).stdout)["fixes"]
    assert (fix["name"], fix["state"]) == ("fsdp2-one-rank-unshard", "needed")
    assert fix["command"] == f"torch-overlay apply --python '{install.python}' {fix['name']}"
    assert fix["command"] in install.succeed("explain", input=FORMS["plain"]).stdout
    install.succeed("apply", fix["name"])
    text = install.succeed("explain", log).stdout
    assert "applied" in text and "lacks none of them" in text and "torch-overlay" not in text


def test_a_bare_message_needs_no_torch():
    done = overlay("explain", "--json", input="expect_autograd_hooks_ INTERNAL\nASSERT FAILED")
    (fix,) = json.loads(done.stdout)["fixes"]
    assert (done.returncode, fix["name"], fix["state"]) == (0, "ddp-static-graph-no-sync", None)


@pytest.mark.parametrize(
    ("text", "words"), [("", "holds no Python error"), ("\n".join(OTHER), "ValueError: no")]
)
def test_no_match(text, words):
    done = overlay("explain", input=text)
    assert done.returncode == 1 and "No fix matches" in done.stdout and words in done.stdout


def test_a_log_that_cannot_be_read(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        done = overlay("explain", path)
        assert done.returncode == 2 and f"cannot read {path}" in done.stderr


def test_a_users_fix_is_known_by_its_proof(tmp_path, release_sources):
    toml = '[[proof]]\ntests = ["test_mine.py"]\nsymptom = "ValueError: no"\n'
    write_fix(tmp_path, "mine", release_sources("2.10"), {DDP: FIRST}, toml)
    done = overlay("explain", "--patches", tmp_path, input="\n".join(OTHER))
    assert f"torch-overlay apply --patches {tmp_path} mine" in done.stdout
