import pytest

from tests.unflapd.notify.bench import Bench
from tests.unflapd.notify.targets import Alertmanager, MailServer, Webhook


@pytest.fixture
def started():
    """`started(server)` starts it, and stops it after the test."""
    servers = []

    def start(server):
        servers.append(server)
        return server.start()

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def hook(started):
    return started(Webhook())


@pytest.fixture
def mail(started):
    return started(MailServer())


@pytest.fixture
def alertmanager(started, tmp_path):
    return started(Alertmanager(tmp_path, started(Webhook())))


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
