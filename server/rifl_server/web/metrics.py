"""What Prometheus scrapes."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from rifl_server.service import studies
from rifl_server.store.database import Database
from rifl_server.web.long_poll import LongPolls


class Metrics(Collector):
    def __init__(self, db: Database, long_polls: LongPolls) -> None:
        self._db, self._long_polls = db, long_polls
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("rifl_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.seconds = Histogram("rifl_request_seconds", "Time to answer.", ["route"], registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily(
            "rifl_waiting_requests", "Long polls held here.", len(self._long_polls.topics)
        )
        for name, counts in studies.count_by_state(self._db).items():
            gauge = GaugeMetricFamily(f"rifl_{name}", f"The consortium's {name}.", labels=["state"])
            for state, count in counts.items():
                gauge.add_metric([state], count)
            yield gauge
