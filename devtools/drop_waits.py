"""Remove each wait of FSDP2 and of DDP's input move in turn, and see whether the suite notices.

It fails if a miss is not explained. Every fix is on.
The suite runs on the simulated accelerator, and again on the CPU.
"""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from devtools import script, workers
from devtools.bench import common
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.planning.trees import ChangedTree, Changes
from torch_overlay.targets import interpreter
from torch_overlay.verify import suite_runner
from torch_overlay.verify.results import Run
from torch_overlay.verify.suite_runner import EVERYTHING, Job, Runner, Settings

GOAL = 0.8
_CALLS = ("wait_stream", "wait_event", "record_stream")
_MODULES = ("collectives", "param", "param_group", "state")
_FILES = [f"torch/distributed/fsdp/_fully_shard/_fsdp_{name}.py" for name in _MODULES]
_FILES += ["torch/distributed/utils.py"]
# These catch most, so that the whole suite has to run only for the rest.
_LIKELY = (
    "_composable/fsdp/test_fully_shard_streams.py",
    "test_accelerator_paths.py::test_ddp_moves_from_another_device_on_a_side_stream",
    "_composable/fsdp/test_fully_shard_idle_unit.py::test_idle_unit_is_prefetched",
    "_composable/fsdp/test_fully_shard_idle_unit.py::test_hsdp_old_gradients_are_read_between_micro_batches",
)
# Why no test can notice that a wait is gone, by how its code begins, without `self.` or `self._`.
_REDUNDANT = {
    "comm_ctx.all_gather_stream.wait_": (
        "the copy-in stream has the same wait, and every all-gather waits for that stream"
    ),
    "all_reduce_stream.wait_stream(current_stream)": "it is in a branch that is never taken",
    "device_handle.current_stream().wait_event(all_reduce_state.event)": (
        "the wait before it is for a later event of the same stream"
    ),
}


@dataclass(frozen=True)
class Site:
    path: str
    function: str
    lines: range
    indent: int
    code: str

    @property
    def name(self) -> str:
        return f"{self.path.rpartition('/')[2]}:{self.lines[0] + 1}"

    @property
    def excuse(self) -> str:
        plain = self.code.replace("self._", "").replace("self.", "")
        return next((why for start, why in _REDUNDANT.items() if plain.startswith(start)), "")


def sites(path: str, source: bytes) -> Iterator[Site]:
    def search(node: ast.AST, function: str) -> Iterator[Site]:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(attr=name))) if name in _CALLS:
                lines = range(node.lineno - 1, node.end_lineno or node.lineno)
                yield Site(path, function, lines, node.col_offset, ast.unparse(node))
        for child in ast.iter_child_nodes(node):
            yield from search(child, node.name if isinstance(node, ast.FunctionDef) else function)

    return search(ast.parse(source), "")


def without(tree: ChangedTree, dropped: Sequence[Site]) -> Changes:
    changes = dict(tree.changes)
    for site in dropped:
        lines = (changes.get(site.path) or tree.read(site.path) or b"").split(b"\n")
        for number in site.lines:
            lines[number] = b" " * site.indent + b"pass"
        changes[site.path] = b"\n".join(lines)
    return changes


def _failure(run: Run) -> str:
    if run.trouble:
        raise OverlayError(f"the suite did not run: {run.trouble}")
    return next((f"{test}: {o.headline}" for test, o in run.tests.items() if o.broke), "")


def _by_halving(runner: Runner, tree: ChangedTree, group: Sequence[Site]) -> dict[Site, str]:
    """Removing more waits only takes order away, so a group that passes has no catch in it."""
    job = Job(f"without {len(group)} waits", without(tree, group), EVERYTHING, stop_at_failure=True)
    failure = _failure(runner.run_in_shards(job)) if group else ""
    if not failure or len(group) == 1:
        return dict.fromkeys(group, failure) if failure else {}
    half = len(group) // 2
    return _by_halving(runner, tree, group[:half]) | _by_halving(runner, tree, group[half:])


def _on_sim(runner: Runner, tree: ChangedTree, found: Sequence[Site]) -> dict[Site, str]:
    jobs = [Job(site.name, without(tree, [site]), _LIKELY, stop_at_failure=True) for site in found]
    intact, *runs = runner.run([Job("with every wait", tree.changes, _LIKELY), *jobs])
    if failure := _failure(intact):
        raise OverlayError(f"with every wait in place, {failure}", "Mend that first.")
    caught = {site: how for site, run in zip(found, runs, strict=True) if (how := _failure(run))}
    return caught | _by_halving(runner, tree, [site for site in found if site not in caught])


def measure(python: str) -> dict[str, Any]:
    torch, catalog = interpreter.find(python), catalogs.load()
    tree = ChangedTree(torch.tree, workers.changes_for(torch, catalog, catalog.fixes))
    found = [site for path in _FILES for site in sites(path, tree.read(path) or b"")]
    with suite_runner.runner(torch, catalog, Settings("sim")) as runner:
        on_sim = _on_sim(runner, tree, found)
    with suite_runner.runner(torch, catalog, Settings("cpu")) as runner:
        on_cpu = _by_halving(runner, tree, found)
    waits = [
        {"where": site.name, "function": site.function, "code": site.code, "excuse": site.excuse}
        | {"sim": on_sim.get(site, ""), "cpu": on_cpu.get(site, "")}
        for site in found
    ]
    return {"torch": torch.version, "waits": waits, "sim": len(on_sim), "cpu": len(on_cpu)}


def _print(report: dict[str, Any]) -> None:
    for wait in report["waits"]:
        print(f"{'caught' if wait['sim'] else 'MISSED'} {wait['where']} {wait['code']}")
        print(f"       {wait['sim'] or wait['excuse'] or 'NOT EXPLAINED'}")
    total = len(report["waits"])
    share = f"{report['sim'] / total:.0%} (goal: {GOAL:.0%})"
    redundant = sum(bool(wait["excuse"]) and not wait["sim"] for wait in report["waits"])
    print(f"torch {report['torch']}: {total} waits, of which {redundant} order nothing")
    print(f"simulated accelerator  {report['sim']:2} caught, {share}")
    print(f"CPU                    {report['cpu']:2} caught")


def main() -> int:
    args = common.parser("drop-waits", __doc__).parse_args()
    report = measure(common.python(args))
    script.show(report, _print, as_json=args.json)
    return int(not all(wait["sim"] or wait["excuse"] for wait in report["waits"]))


if __name__ == "__main__":
    script.run(main)
