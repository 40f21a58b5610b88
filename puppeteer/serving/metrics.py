"""Prometheus metrics. No label holds anything that a client sent."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, Summary
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from puppeteer.export.live import Answered, Service
from puppeteer.models.types import Reply
from puppeteer.serving.drift import Drift

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics(Collector):
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("puppeteer_requests", "499 if the client left", ["path", "status"], registry=own)
        self.seconds = Histogram("puppeteer_request_seconds", "Time to reply", ["path"], buckets=_SECONDS, registry=own)
        self.held = Gauge("puppeteer_requests_held", "Being answered, or waiting to be", registry=own)
        self.answers = Counter("puppeteer_answers", "By who gave them", ["agent", "version"], registry=own)
        self.unlike = Counter(
            "puppeteer_unlike", "Requests that need what no training task did", ["need"], registry=own
        )
        self.calls = Counter("puppeteer_calls", "To models and tools", ["model", "outcome"], registry=own)
        self.tokens = Counter("puppeteer_tokens", "Of the calls that got a reply", ["model", "kind"], registry=own)
        self.feedback = Summary("puppeteer_feedback", "The scores that were kept", registry=own)
        self.reloads = Counter("puppeteer_reloads", "Loaded or refused", ["outcome"], registry=own)
        self._version = ""
        self._service: Service | None = None
        self._drift: Drift | None = None
        own.register(self)

    def follow(self, version: str, service: Service | None) -> None:
        """Report on this router from now on."""
        self._version, self._service = version, service
        self._drift = Drift(service.repriced) if service else None

    def count_call(self, backend: str, reply: Reply | None) -> None:
        self.calls.labels(backend, "replied" if reply else "failed").inc()
        if reply:
            self.tokens.labels(backend, "prompt").inc(reply.prompt_tokens)
            self.tokens.labels(backend, "completion").inc(reply.completion_tokens)

    def count_answer(self, answered: Answered) -> None:
        if chosen := answered.episode.answered_by:
            self.answers.labels(chosen.agent, answered.version).inc()
        for need in answered.episode.unlike:
            self.unlike.labels(need).inc()
        if self._drift:
            self._drift.add(answered.episode)

    def collect(self) -> Iterator[Metric]:
        """What is kept elsewhere is read when it is asked for."""
        yield _gauge("puppeteer_router", "The router in use", ["version"], {(self._version,): 1})
        if not (service := self._service):
            return
        spent = service.caller.spent + service.caller.maybe_spent
        yield GaugeMetricFamily("puppeteer_spent", "Towards max_spend, in the prices' unit", spent)
        backends = service.caller.backends.items()
        names = {(model, name): 1.0 for model, one in backends for name in getattr(one, "reported", {}).values()}
        yield _gauge("puppeteer_upstream_model", "Each name that a model's server has given", ["model", "name"], names)
        if explorer := service.explorer:
            yield GaugeMetricFamily("puppeteer_explore_spent", "Towards explore_spend", explorer.cap.spent)
            drawn = {(outcome,): count for outcome, count in explorer.outcomes.items()}
            yield _counter("puppeteer_explored", "Requests that were drawn", ["outcome"], drawn)
        if drift := self._drift:
            labels, alarms = ["signal", "agent"], drift.alarms
            yield _counter("puppeteer_compared", "Requests compared with what is expected", labels, drift.compared)
            yield _counter("puppeteer_observed", "The sum over the compared requests", labels, drift.observed)
            yield _counter("puppeteer_expected", "What that sum was expected to be", labels, drift.expected)
            flags = {signal: float(signal in alarms) for signal in drift.compared}
            yield _gauge("puppeteer_drift", "1 while a signal is away from what is expected", labels, flags)


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    about: str,
    labels: list[str],
    values: Mapping[Any, float],
) -> Metric:
    family = kind(name, about, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


_counter, _gauge = partial(_family, CounterMetricFamily), partial(_family, GaugeMetricFamily)
