"""Programs that start a command without the environment that carries the view."""

import os
import re
from collections.abc import Mapping, Sequence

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


def dropping(word: str, arguments: Sequence[str], variables: Mapping[str, str]) -> str:
    """How the program that `word` names would drop PYTHONPATH. Empty if it would not."""
    program = os.path.basename(word)
    if any(re.match(r"PYTHONPATH=.*\$\{?PYTHONPATH", argument) for argument in arguments):
        return ""  # it is handed on in so many words
    if program in ("sudo", "doas"):  # even `sudo -E` drops it
        return program
    if program in _ELSEWHERE:
        subcommands = _ELSEWHERE[program]
        return program if not subcommands or set(subcommands) & set(arguments[:3]) else ""
    if program in _EXPORTS:
        return _narrow_export(program, arguments, variables)
    for option in _CLEAN_OPTIONS.get(program, ()):
        if option in arguments:
            return f"{program} {option}"
    return ""


def _narrow_export(program: str, arguments: Sequence[str], variables: Mapping[str, str]) -> str:
    """Slurm exports everything, unless an option or a variable gives it a list."""
    set_here = [name for name in _EXPORTS[program] if variables.get(name)]
    said = f"{set_here[0]}={variables[set_here[0]]} {program}" if set_here else ""
    exported = variables[set_here[0]] if set_here else "ALL"
    for index, argument in enumerate(arguments):
        name, has_value, value = argument.partition("=")
        if name == "--export":
            exported = value if has_value else "".join(arguments[index + 1 : index + 2])
            said = f"{program} --export={exported}"
    names = exported.split(",")
    is_replaced = any(name.startswith("PYTHONPATH=") for name in names)
    is_kept = "ALL" in map(str.upper, names) or "PYTHONPATH" in names
    return "" if is_kept and not is_replaced else said
