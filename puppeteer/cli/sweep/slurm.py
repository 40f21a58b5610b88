"""A sweep's runs as one Slurm job array, through submitit.

Its usual jobs are pickled functions with pickled results. It is given a plain command instead, so nothing is unpickled.
"""

import hashlib
import shlex
import shutil
import subprocess
from pathlib import Path

from puppeteer.cli.sweep.settings import Launcher
from puppeteer.extras import needs
from puppeteer.router.errors import PuppeteerError


def check_slurm(out: Path) -> None:
    with needs("slurm", "launcher=slurm"):
        import submitit  # noqa: F401
    if missing := [program for program in ("sbatch", "srun", "squeue") if not shutil.which(program)]:
        raise PuppeteerError(f"launcher=slurm needs {missing[0]}, which is not here; run this on the cluster")
    if any(character in str(out.resolve()) for character in "%\\'\n"):
        raise PuppeteerError(f"Slurm cannot keep logs under {out.resolve()}; give an out= without %, \\ or '")


def queued(out: Path) -> list[str]:
    """The ids of this sweep's job arrays that are still waiting or running."""
    if not (out / "slurm").is_dir() or not shutil.which("squeue"):
        return []
    asked = subprocess.run(["squeue", "-h", "-o", "%F", "-n", _job_name(out)], capture_output=True, text=True)
    if asked.returncode:
        raise PuppeteerError(f"squeue cannot say whether this sweep is still running: {asked.stderr.strip()}")
    return sorted(set(asked.stdout.split()))


def submit(out: Path, worker: list[str], count: int, launcher: Launcher, calling: bool) -> str:
    """Submit `count` jobs, each of which runs `worker` with its index. Return the id of the job array."""
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    logs = out.resolve() / "slurm"
    logs.mkdir(exist_ok=True)
    options = {key.replace("-", "_"): value for key, value in launcher.options.items() if value is not False}
    options |= {"job_name": _job_name(out), "array": f"0-{count - 1}%{1 if calling else launcher.jobs}"}
    options |= {"output": str(logs / "%A_%a.log")}
    if calling:
        options["no_requeue"] = True  # it would get its share of max_spend again
    executor = SlurmExecutor(logs)
    executor.update_parameters(
        partition=launcher.partition,
        time=launcher.minutes,
        cpus_per_task=launcher.cpus,
        gpus_per_node=launcher.gpus or None,
        mem=f"{launcher.memory_gb}G",
        setup=[launcher.setup] if launcher.setup else None,
        additional_parameters=options,
        wckey=None,
        stderr_to_stdout=True,
        use_srun=False,
    )
    command = f'cd {shlex.quote(str(Path.cwd()))} && exec {shlex.join(worker)} "$SLURM_ARRAY_TASK_ID"'
    try:
        return executor._submit_command(command).job_id
    except (FailedJobError, FailedSubmissionError) as error:
        raise PuppeteerError(f"Slurm refused the sweep; change the launcher's settings: {error}") from error


def _job_name(out: Path) -> str:
    return f"puppeteer-{hashlib.sha256(bytes(out.resolve())).hexdigest()[:10]}"
