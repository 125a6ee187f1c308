"""What Prometheus reads."""

from collections.abc import Callable

import prometheus_client as prometheus

from executorch_aoti._running.answers import Answer
from executorch_aoti._running.engine import Engine
from executorch_aoti._running.text.completion import Completion

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)


class Metrics:
    def __init__(self, engine: Engine | None, open_requests: Callable[[], int]) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(name, text, labels, "buildkit", registry=registry)

        def seconds(name: str, text: str) -> prometheus.Histogram:
            return prometheus.Histogram(
                name, text, (), "buildkit", registry=registry, buckets=_SECONDS
            )

        def gauge(name: str, text: str, read: Callable[[], int]) -> None:
            prometheus.Gauge(name, text, (), "buildkit", registry=registry).set_function(read)

        self.requests = counter("requests", "Requests that have ended.", "path", "status")
        self.request_seconds = seconds("request_seconds", "From a request to its reply's end.")
        self.first_seconds = seconds("first_token_seconds", "From a request to its first token.")
        self._answers = counter("answers", "Answers, by why they ended.", "reason")
        self._prompt = counter("prompt_tokens", "Tokens of prompts.")
        self._reused = counter("reused_tokens", "Tokens of prompts that were in the cache.")
        self._generated = counter("generated_tokens", "Tokens of answers.")
        gauge("open_requests", "Requests that are being served, or wait.", open_requests)
        if engine:
            gauge("active_sessions", "Answers being computed.", lambda: engine.usage().active)
            gauge("waiting_sessions", "Answers that wait.", lambda: engine.usage().waiting)
            gauge("cache_bytes", "The cache's memory.", lambda: engine.usage().cache_bytes)

    def count(self, answer: Answer, started: float) -> None:
        self._answers.labels(answer.finish_reason or "cancelled").inc()
        self._prompt.inc(len(answer.prompt))
        self._generated.inc(len(answer.tokens))
        if isinstance(answer, Completion):
            self._reused.inc(answer.reused_tokens)
        if answer._first_token_at is not None:
            self.first_seconds.observe(answer._first_token_at - started)

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)
