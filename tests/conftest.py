import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("EVENHAND_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the public benchmark data: set EVENHAND_DATA")
    return Path(folder).resolve()
