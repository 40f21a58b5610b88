import subprocess
import sys
from pathlib import Path

import pytest

from puppeteer import PuppeteerError
from puppeteer.extras import needs

ROOT = Path(__file__).parents[1]


def test_a_missing_extra_gives_a_command_that_installs_its_packages():
    wanted = r"the server needs the `serve` extra: pip install 'fastapi>=[\d.]+' .*'uvicorn>=[\d.]+'$"
    with pytest.raises(PuppeteerError, match=wanted), needs("serve", "the server"):
        import no_such_module  # noqa: F401


@pytest.mark.parametrize(
    ("extra", "absent", "command"),
    [
        ("encoder", "onnx_ir onnxscript peft transformers", "train policy=transformer"),
        ("export", "onnx onnxruntime", "export router=checkpoints/demo"),
        ("serve", "fastapi starlette uvicorn prometheus_client", "serve router=checkpoints/demo"),
    ],
)
def test_a_command_without_its_extra_names_it(extra, absent, command, tmp_path):
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); "
        "from puppeteer.cli.main import main; sys.exit(main())"
    )
    arguments = [*command.split(), *[f"out={tmp_path}"] * (extra != "serve")]
    done = subprocess.run([sys.executable, "-c", program, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert f"needs the `{extra}` extra" in done.stderr
