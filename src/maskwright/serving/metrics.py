"""What `/metrics` reports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "maskwright_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "maskwright_request_seconds", "Time to answer.", ["route"], registry=registry
        )
        self.in_hand = Gauge(
            "maskwright_queue_requests", "Requests waiting or running.", registry=registry
        )
        self.batch_tokens = Histogram(
            "maskwright_batch_tokens",
            "Tokens in each batch.",
            buckets=[2**power for power in range(4, 15)],
            registry=registry,
        )
