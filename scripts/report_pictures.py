"""Take the docs' pictures from reports: `python -m scripts.report_pictures DEMO_RUN MATH_ROLES_RUN`."""

import io
import sys
from pathlib import Path

from PIL import Image

from scripts.browser import chromium

DOCS = Path(__file__).parents[1] / "docs"


def main(demo: Path, math_roles: Path) -> None:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1100, "height": 800}, device_scale_factor=1.5)
        for run, part, name in ((demo, "header", "report.png"), (math_roles, "#curves .pair", "curve.png")):
            page.goto((run / "report.html").resolve().as_uri())
            picture = Image.open(io.BytesIO(page.locator(part).screenshot(style=f"{part} {{ padding: 12px }}")))
            picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
                DOCS / name, optimize=True
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
