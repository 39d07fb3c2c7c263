"""Programs that start a command without the environment that carries the view."""

import re
from collections.abc import Mapping, Sequence

from torch_overlay.targets.view import shell_syntax
from torch_overlay.targets.view.command_lines import Call

_ELSEWHERE = {  # each with the subcommands that start something; none stands for any use
    "ssh": (),
    "pdsh": (),
    "docker": ("run", "exec"),
    "podman": ("run", "exec"),
    "kubectl": ("run", "exec", "apply", "create"),
    "ray": ("job", "submit", "exec", "up"),
}
_EXPORTS = {
    "srun": ("SRUN_EXPORT_ENV", "SLURM_EXPORT_ENV"),
    "sbatch": ("SBATCH_EXPORT",),
}
_CLEAN_OPTIONS = {
    "su": ("-", "-l", "--login"),
    "runuser": ("-", "-l", "--login"),
    "setpriv": ("--reset-env",),
    "apptainer": ("-e", "--cleanenv", "-C", "--containall"),
    "singularity": ("-e", "--cleanenv", "-C", "--containall"),
}
_HANDED_ON = re.compile(r".*PYTHONPATH=.*\$\{?PYTHONPATH.*|--preserve-env=.*\bPYTHONPATH\b.*")
_HOSTS = re.compile(r"-H|--?(hosts?|hostfile|machinefile)")
_LOCAL = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?")


def leaves_it_behind(call: Call, variables: Mapping[str, str]) -> bool:
    """Whether it is an MPI launcher that names other hosts, and does not export PYTHONPATH."""
    if call.program not in ("mpirun", "mpiexec"):
        return False
    exports = (*call.arguments, variables.get("OMPI_MCA_mca_base_env_list", ""))
    if any(re.search(r"PYTHONPATH|-g?envall", word) for word in exports):
        return False
    words = [part for word in call.arguments for part in word.split("=", 1)]
    for option, hosts in zip(words, words[1:], strict=False):
        if _HOSTS.fullmatch(option) and not all(map(_LOCAL.fullmatch, hosts.split(","))):
            return True
    return False


def dropping(call: Call, variables: Mapping[str, str]) -> str:
    """How the call would drop PYTHONPATH. Empty if it would not."""
    program, arguments = call.program, call.arguments
    if hands_it_on(call):
        return ""
    if program in ("sudo", "doas"):  # even `sudo -E` drops it
        return program
    if program in _ELSEWHERE:
        subcommands = _ELSEWHERE[program]
        return program if not subcommands or set(subcommands) & set(arguments[:3]) else ""
    if program in _EXPORTS:
        return _narrow_export(call, variables)
    for option in _CLEAN_OPTIONS.get(program, ()):
        if option in arguments:
            return f"{program} {option}"
    return ""


def hands_it_on(call: Call) -> bool:
    """Whether its arguments, or those of an `env` that it starts, pass PYTHONPATH by name."""
    inner = [word for each in call.started if each.program == "env" for word in each.arguments]
    return any(map(_HANDED_ON.fullmatch, [*call.arguments, *inner]))


def _narrow_export(call: Call, variables: Mapping[str, str]) -> str:
    """Slurm exports everything, unless an option, a variable or the job's script has a list."""
    program = call.program
    exported, said = "ALL", ""
    if program == "sbatch" and call.started:
        script = call.started[0].path
        if value := _export_in(shell_syntax.batch_options(shell_syntax.text_of(script))):
            exported, said = value, f"#SBATCH --export={value}"
    if set_here := [name for name in _EXPORTS[program] if variables.get(name)]:
        exported = variables[set_here[0]]
        said = f"{set_here[0]}={exported} {program}"
    if value := _export_in(call.arguments):
        exported, said = value, f"{program} --export={value}"
    names = exported.split(",")
    is_replaced = any(name.startswith("PYTHONPATH=") for name in names)
    is_kept = "ALL" in map(str.upper, names) or "PYTHONPATH" in names
    return "" if is_kept and not is_replaced else said


def _export_in(options: Sequence[str]) -> str:
    exported = ""
    for index, option in enumerate(options):
        name, has_value, value = option.partition("=")
        if name == "--export":
            exported = value if has_value else "".join(options[index + 1 : index + 2])
    return exported
