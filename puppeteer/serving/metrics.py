"""Prometheus metrics. No label holds anything that a client sent."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from puppeteer.models.types import Reply

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("puppeteer_requests", "499 if the client left", ["path", "status"], registry=own)
        self.seconds = Histogram("puppeteer_request_seconds", "Time to reply", ["path"], buckets=_SECONDS, registry=own)
        self.held = Gauge("puppeteer_requests_held", "Being answered, or waiting to be", registry=own)
        self.answers = Counter("puppeteer_answers", "By the agent whose answer was returned", ["agent"], registry=own)
        self.calls = Counter("puppeteer_calls", "To models and tools", ["model", "outcome"], registry=own)
        self.tokens = Counter("puppeteer_tokens", "Of the calls that got a reply", ["model", "kind"], registry=own)
        self.spent = Gauge("puppeteer_spent", "Towards max_spend, in the prices' unit", registry=own)

    def count_call(self, backend: str, reply: Reply | None) -> None:
        self.calls.labels(backend, "replied" if reply else "failed").inc()
        if reply:
            self.tokens.labels(backend, "prompt").inc(reply.prompt_tokens)
            self.tokens.labels(backend, "completion").inc(reply.completion_tokens)
