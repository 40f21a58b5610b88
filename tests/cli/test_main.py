import subprocess
import sys

import pytest

from puppeteer.cli.main import main
from puppeteer.router.errors import PuppeteerError


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from puppeteer.cli.main import main\n"
        "for verb in ([], ['init'], ['check'], ['record']): main([*verb, '--help'])\n"
        "print({'torch', 'openai', 'polars', 'hydra', 'scipy'} & set(sys.modules))"
    )
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "max_spend=" in said
    assert said.endswith("set()\n")


def test_an_error_is_one_line_unless_a_traceback_is_asked_for(capsys, monkeypatch):
    assert main(["recrod"]) == 1
    assert capsys.readouterr().err.startswith('error: unknown verb "recrod"')
    monkeypatch.setenv("PUPPETEER_TRACEBACK", "1")
    with pytest.raises(PuppeteerError):
        main(["recrod"])
