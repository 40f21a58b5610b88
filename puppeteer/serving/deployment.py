"""The router and the prices that a server is using. A reload replaces them for new requests, or changes nothing."""

import asyncio
import logging

from puppeteer.export.live import Service, load_router
from puppeteer.pool.environment import Environment, load_environment
from puppeteer.rollout.prices import Repriced
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.serving.metrics import Metrics
from puppeteer.serving.settings import ServeSettings

log = logging.getLogger(__name__)


def load(settings: ServeSettings) -> tuple[Router, Environment | None]:
    env = load_environment(settings.env) if settings.env else None
    router = load_router(settings.router, env)
    if settings.one_call and router.workflow.kind != "pool":
        raise PuppeteerError("one_call is for a pool; a pipeline's answer is built from many calls")
    # A first decision shows that the router takes the server's settings, and loads its encoder if it has one.
    router.start("Is it ready?", settings.cost_weight).next_calls()
    return router, env


class Deployment:
    def __init__(self, settings: ServeSettings, router: Router, service: Service | None, metrics: Metrics) -> None:
        self._settings, self._metrics, self._turn = settings, metrics, asyncio.Lock()
        self._use(router, service)

    async def reload(self) -> None:
        """Read the router and env.yaml again. Requests that have begun finish with the old router."""
        async with self._turn:
            try:
                router, env = await asyncio.to_thread(load, self._settings)
                self._use(router, await self.service.reloaded(router, env) if self.service and env else None)
            except Exception as error:  # whatever is wrong with the new files, the old router must go on
                self._metrics.reloads.labels("refused").inc()
                unexpected = not isinstance(error, PuppeteerError)
                log.error("The reload was refused, and router %s stays: %s", self.version, error, exc_info=unexpected)
            else:
                self._metrics.reloads.labels("loaded").inc()
                log.info("Now serving router %s", self.version)

    def _use(self, router: Router, service: Service | None) -> None:
        self.version, self.service = router.fingerprint, service
        self.repriced = service.repriced if service else Repriced(router, {})
        self._metrics.follow(self.version, service)
