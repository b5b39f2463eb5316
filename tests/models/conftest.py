import pytest

from tiny_transformers import shrink


@pytest.fixture
def tiny_encoders(monkeypatch):
    shrink(monkeypatch)
