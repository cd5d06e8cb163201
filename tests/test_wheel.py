import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_a_wheel_runs_from_any_folder_with_its_configs_and_starter_data(checkpoint, tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))).extractall(tmp_path / "site")
    program = "from evenhand import cli; from evenhand.support import presets; print(presets.CONF); cli.main()"
    result = subprocess.run(
        [sys.executable, "-c", program, "model=hf", f"model.name_or_path={checkpoint()}", "show_table=true"],
        cwd=tmp_path / "dist",
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site"), "EVENHAND_DATA": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(str(tmp_path / "site" / "evenhand" / "conf"))
    assert "stereotype_pct" in result.stdout
