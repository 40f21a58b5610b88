"""CPU time and peak memory (Linux) to import logs and load tasks: `python -m scripts.studies.file_speed [ROWS ...]`."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

AGENTS = 10
_JOBS = {
    "import": "import_table(file, file.with_name('env'))",
    "tasks": "load_tasks(TasksSpec(path=file.name, grader='number'), file.parent)",
}
# In a process of its own, so that its peak memory is its own.
_MEASURE = """
import sys, time
from pathlib import Path
from puppeteer.recording.importing import import_table
from puppeteer.tasks.loading import TasksSpec, load_tasks
file, start = Path(sys.argv[1]), time.process_time()
{job}
peak = next(int(line.split()[1]) for line in open('/proc/self/status') if line.startswith('VmHWM'))
print(f'{{time.process_time() - start:.2f}} s | {{peak / 1e6:.2f}} GB')
"""


def table(job: str, rows: int) -> pl.DataFrame:
    """Every reply is different, and a third of them are wrong."""
    row = pl.int_range(rows)
    task = row // AGENTS if job == "import" else row
    question = pl.format(
        "A shop sells {} pens on Monday and twice as many on Tuesday. How many does it sell in all?", task
    )
    tasks = pl.select(question=question, gold=3 * task)
    if job == "tasks":
        return tasks
    reply = "On Tuesday it sells 2 x {} pens, so we add the two days (try {}). That makes the total. The answer is {}."
    return tasks.with_columns(
        agent=pl.format("model-{}", row % AGENTS),
        response=pl.format(reply, task, row, 3 * task + (row % 3 == 0)),
        cost=(1 + row % 9973) / 1e6,
    )


def main(sizes: list[int]) -> None:
    for job, code in _JOBS.items():
        for rows in sizes:
            with TemporaryDirectory() as folder:
                file = Path(folder) / "table.csv"
                table(job, rows).write_csv(file)
                command = [sys.executable, "-c", _MEASURE.format(job=code), str(file)]
                measured = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
                print(f"| {job} | {rows:,} | {file.stat().st_size / 1e6:.0f} MB | {measured} |", flush=True)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [10_000, 1_000_000])
