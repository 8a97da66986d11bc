import pytest
from hypothesis import settings

from lagsieve.identify.estimation.network.training import TrainingOptions
from lagsieve.identify.postprocessing import network_ensemble

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def _shorten_network_training(monkeypatch):
    monkeypatch.setattr(network_ensemble, "PILOT_TRAINING", TrainingOptions(100))
    monkeypatch.setattr(network_ensemble, "MAIN_TRAINING", TrainingOptions(300))
