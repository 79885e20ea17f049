import pytest

from tests.images.kitchen import Kitchen


@pytest.fixture
def kitchen(tmp_path):
    return Kitchen(tmp_path)
