import pytest

from puppeteer import PuppeteerError
from puppeteer.extras import needs


def test_a_missing_extra_gives_a_command_that_installs_its_packages():
    wanted = r"the server needs the `serve` extra: pip install 'fastapi>=[\d.]+' .*'uvicorn>=[\d.]+'$"
    with pytest.raises(PuppeteerError, match=wanted), needs("serve", "the server"):
        import no_such_module  # noqa: F401
