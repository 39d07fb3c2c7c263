"""Logs as launchers and terminals leave them, and the command around them."""

import gzip
import io
import itertools
import json
import textwrap
import tracemalloc

import pytest
from rich.console import Console
from rich.traceback import Frame, Stack, Trace, Traceback

from torch_overlay.explain import logs, lookalikes, matcher
from torch_overlay.patchset import catalog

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
NO_SUCH_OP = "RuntimeError: Cannot use ReduceOp.PREMUL_SUM with Gloo"
GLOO = traceback("distributed/fsdp/_fsdp_collectives.py", "foreach_reduce", NO_SUCH_OP)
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
    unset = "AttributeError: 'FSDPParam' object has no attribute '_unsharded_param'"
    lines = traceback("distributed/fsdp/_fsdp_param.py", "to_accumulated_grad_if_needed", unset)
    (log := tmp_path / "a lög").write_text("".join(f"[rank1]: {line}\n" for line in lines))
    (fix,) = json.loads(install.succeed("explain", "--json", log).stdout)["fixes"]
    assert (fix["name"], fix["state"]) == ("fsdp2-idle-unit", "needed")
    assert fix["command"] == f"torch-overlay apply --python '{install.python}' {fix['name']}"
    assert fix["command"] in install.succeed("explain", input="\n".join(lines)).stdout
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
    assert f"torch-overlay compare --patches {tmp_path} --fix mine" in done.stdout
    assert "Other causes may" in done.stdout and " apply " not in done.stdout


FIXES = catalog.load().fixes
LONG = (
    "RuntimeError: in a long line, Inference tensors do not track version counter, "
    "which is said at some length."
)


def explained(text):
    return matcher.explain(logs.entries(io.BytesIO(text.encode())), FIXES, {})


def by_rich(width, folder):
    file = folder / "site-packages/torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py"
    file.parent.mkdir(parents=True)
    file.write_text("def wait_for_unshard(x):\n    return x._version / 2\n")
    frames = [Frame(str(file), 2, "wait_for_unshard")]
    console = Console(width=width, file=io.StringIO())
    console.print(Traceback(Trace([Stack(*LONG.split(": ", 1), frames=frames)]), width=width))
    return console.file.getvalue()


@pytest.mark.parametrize("width", [50, 64, 80, 200])
@pytest.mark.parametrize("prefix", ["", "[rank3]: "])
@pytest.mark.parametrize("form", ["rich", "words", "columns"])
def test_wrapped_lines(form, prefix, width, tmp_path):
    lines = [*ONE_RANK[:-1], LONG]
    if form == "rich":
        lines = by_rich(width, tmp_path).splitlines()
    elif form == "words":
        lines = [piece for line in lines for piece in textwrap.wrap(line, width)]
    else:
        lines = [line[n : n + width] for line in lines for n in range(0, len(line), width)]
    found = explained("".join(f"{prefix}{line}\n" for line in ["step 1"] * 1000 + lines))
    assert [suspect.fix.name for suspect in found.suspects] == ["fsdp2-one-rank-unshard"]
    assert form != "rich" or found.first_error.sources == ("return x._version / 2",)


@pytest.mark.parametrize("lost_bytes", [0, 8])
def test_several_files_and_gzip(tmp_path, lost_bytes):
    (tmp_path / "rank-0").write_text("\n".join(OTHER))
    packed = gzip.compress(FORMS["torchrun"].encode() + b"\n")
    (tmp_path / "rank-1").write_bytes(packed[: len(packed) - lost_bytes])
    done = overlay("explain", tmp_path / "rank-0", "--json", tmp_path / "rank-1")
    assert [fix["name"] for fix in json.loads(done.stdout)["fixes"]] == ["fsdp2-one-rank-unshard"]


def test_damaged_gzip(tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(b"text")[:10] + b"\xff" * 20)
    done = overlay("explain", tmp_path / "log.gz")
    assert done.returncode == 2 and "gzip data is damaged" in done.stderr


STORAGE = "RuntimeError: setStorage: sizes [4], are out of bounds for storage of size 0"
BOXES = "fully_shard(model)\n@dataclass\nclass Box:\n    value: {}\n"
MODULE = "class Block(nn.Module):\n    def forward(self, x): {}\n    def other(self, x): {}\n"
SHARDED = BOXES.format("object") + MODULE.format("return Box(x)", "...")
NAMESPACES = MODULE.format("return types.SimpleNamespace(h=x)", "...")
PYDANTIC = "fully_shard(model)\nfrom pydantic import BaseModel\nclass Box(BaseModel): ...\n"


@pytest.mark.parametrize(
    ("message", "script", "words"),
    [
        ("AssertionError: FSDP expects uniform original parameter dtype", "", "Two dtypes"),
        ("RuntimeError: Missing key in checkpoint state_dict: o.state.w.step", "", "no optimizer"),
        ("RuntimeError: aten.mm: got mixed torch.Tensor and DTensor", "", "outside its unit"),
        (STORAGE, "", "gradient penalty"),
        (STORAGE, SHARDED + MODULE.format("self.aux = x.sum()", "..."), "side loss"),
        (STORAGE, SHARDED.replace("class Box", "class Box(ModelOutput)"), "outside its unit"),
        (f"a.py:1: UserWarning: see pydantic\n{STORAGE}", "fully_shard(model)\n", "penalty"),
        (STORAGE, "fully_shard(model)\nsettings = types.SimpleNamespace(lr=1)\n", "penalty"),
        (STORAGE, PYDANTIC + MODULE.format("return x", "Box()"), "penalty"),
        (STORAGE, BOXES.format("int") + MODULE.format("return x", "Box(4)"), "outside its unit"),
        (STORAGE, BOXES.format("Tensor") + "def batch(): return Box(x)\n", "outside its unit"),
        (STORAGE, "fully_shard(model)\nlosses.append(1)\nstep += n\n", "gradient penalty"),
        (STORAGE, f"{SHARDED}grad(y, x, create_graph=True)\n", "gradient penalty"),
    ],
)
def test_no_apply_where_another_cause_fits(tmp_path, message, script, words):
    (tmp_path / "train.py").write_text(script)
    log = f'Traceback:\n  File "{tmp_path}/train.py", line 1, in main\n{message}\n'
    text = overlay("explain", input=log).stdout
    assert words in text and "To tell" in text and "torch-overlay compare" in text
    assert "torch-overlay apply" not in text


@pytest.mark.parametrize(
    ("script", "first"),
    [
        (SHARDED, "fsdp2-dataclass"),
        (SHARDED + NAMESPACES, "fsdp2-dataclass"),
        (BOXES.format("Tensor") + MODULE.format("return self.f(x)", "Box(x)"), "fsdp2-dataclass"),
        (PYDANTIC + MODULE.format("return Box(h=x)", "..."), "fsdp2-container-outputs"),
        ("fully_shard(model)\n" + MODULE.format("x += y", "..."), "fsdp2-view-outputs"),
    ],
)
def test_a_script_puts_the_fixes_in_order_and_singles_out_none(tmp_path, script, first):
    (tmp_path / "train.py").write_text(script)
    found = explained(f'Traceback:\n  File "{tmp_path}/train.py", line 1, in main\n{STORAGE}\n')
    assert (found.suspects[0].fix.name, found.singled_out) == (first, [])


@pytest.mark.parametrize(
    ("inner", "is_certain"),
    [
        ("/env/torch/distributed/distributed_c10d.py", True),
        ("/env/torch/distributed/_functional_collectives.py", False),
        ("/job/reduce_scatter.py", False),
    ],
)
def test_only_the_last_frames_single_out_a_fix(inner, is_certain):
    lines = [*GLOO[:-1], f'  File "{inner}", line 1, in reduce_scatter', GLOO[-1]]
    found = explained("\n".join(lines))
    (suspect,) = found.suspects
    assert found.singled_out == [suspect] * is_certain
    assert ("To tell" in suspect.caveat) != is_certain


def test_no_command_where_a_job_that_goes_on_to_train_still_fails():
    buffers = traceback("nn/parallel/distributed.py", "_sync_buffers", INFERENCE)
    for lines in (ONE_RANK, buffers):
        found = explained("\n".join(lines))
        assert found.singled_out == [] and "no_grad" in found.suspects[0].caveat


def test_a_message_alone_singles_out_no_fix():
    found = explained("ValueError: Requires uniform dtype across all gradients\n")
    assert (found.suspects[0].fix.name, found.singled_out) == ("fsdp1-clip-mixed-dtypes", [])


def test_every_crash_says_how_to_tell_it_from_other_causes():
    for fix in FIXES:
        for crash in fix.crashes:
            assert "To tell" in crash.caveat + lookalikes.advice_on(crash.message), fix.name


def test_a_gradient_of_another_dtype_singles_out_no_fix():
    message = "RuntimeError: attempting to assign a gradient with dtype 'float' to a tensor"
    found = explained("\n".join(traceback("_fsdp_collectives.py", "foreach_reduce", message)))
    assert (found.suspects[0].fix.name, found.singled_out) == ("fsdp2-frozen-dtypes", [])


@pytest.mark.parametrize(
    "message", ["expect_autograd_hooks_ INTERNAL ASSERT FAILED", "should use `_saved_grad_shard`"]
)
def test_an_error_that_a_fix_cures_only_with_some_options(message):
    found = explained(f"RuntimeError: {message}\n")
    assert "The error stays" in found.suspects[0].caveat and not found.singled_out


def test_a_crash_in_a_patched_line(tmp_path, release_sources):
    line = "    def _post_forward(self, output):\n"
    edit = {DDP: (line, f"{line}        output = self.no_such_thing(output)\n")}
    write_fix(tmp_path, "mine", release_sources("2.10"), edit)

    def answer(*inner, source="output = self.no_such_thing(output)"):
        log = [f'  File "/env/{DDP}", line 7, in _post_forward', f"    {source}", "    ^^^^"]
        log += [f'  File "{file}", line 1, in call\n    fail()' for file in inner]
        log = ["Traceback (most recent call last):", *log, "AttributeError: no_such_thing"]
        text = "".join(f"[rank0]: {each}\n" for each in "\n".join(log).splitlines())
        return overlay("explain", "--patches", tmp_path, input=text).stdout

    for text in (answer(), answer("/env/torch/nn/modules/container.py")):
        assert "in a line of mine" in text and "--exclude mine" in text and " apply " not in text
    assert "No fix matches" in answer("/job/train.py")
    assert "No fix matches" in answer(source="output = self.module(output)")


@pytest.mark.parametrize(
    "line",
    [
        "[rank0]:[E101 ProcessGroupNCCL.cpp:616] Watchdog caught collective operation timeout: W",
        "RuntimeError: Detected mismatch between collectives on ranks. Rank 0 is running",
    ],
)
def test_ranks_that_are_out_of_step(line):
    done = overlay("explain", input="step 1\n" * 1000 + line)
    assert "did not make the same collective calls" in done.stdout and " apply " not in done.stdout
    assert "\n  torch-overlay check -- YOUR COMMAND" in done.stdout


@pytest.mark.parametrize(
    ("message", "names"),
    [("KeyError: <class 'type'>", ["dcp-stager-reuse"]), ("RuntimeError: CUDA error: ECC", [])],
)
def test_not_every_error_in_the_stager_is_its_reuse(message, names):
    lines = traceback("distributed/checkpoint/_state_dict_stager.py", "stage", message)
    assert [each.fix.name for each in explained("\n".join(lines)).suspects] == names
