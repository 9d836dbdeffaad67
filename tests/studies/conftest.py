import pytest

from gasjax.studies import schedule


@pytest.fixture
def single_run_chunks(monkeypatch):
    monkeypatch.setattr(schedule, "MAX_CHUNK_RUNS", 1)
