import asyncio

from pydantic import PositiveInt

from puppeteer.schema import Section


class Settings(Section):
    env: str
    """A folder with env.yaml, or a shipped name."""
    concurrency: PositiveInt = 256
    """Calls in flight, over all models."""


def run(settings: Settings) -> None:
    from puppeteer.pool.environment import load_environment
    from puppeteer.recording.record import record

    made = asyncio.run(record(load_environment(settings.env), settings.concurrency))
    print(f"The recording is complete; {made:,} new calls were made.")
