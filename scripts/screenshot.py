"""The README's picture of a run page, taken in real Chromium. `scripts/screenshot` runs it."""

import os
from pathlib import Path

from tests.support.browser import chromium, throwaway_workbench
from tests.support.runs import run

PICTURE = Path(__file__).resolve().parents[1] / "docs/images/run.png"
MAX_BYTES = 200_000

# Many Linux machines answer system-ui with DejaVu Sans. Where Inter is installed, this prefers it.
FONTS = """<fontconfig>
  <selectfont><rejectfont>
    <pattern><patelt name="family"><string>DejaVu Sans</string></patelt></pattern>
  </rejectfont></selectfont>
  <alias><family>sans-serif</family><prefer><family>Inter</family></prefer></alias>
  <include>/etc/fonts/fonts.conf</include>
</fontconfig>"""


def main():
    with throwaway_workbench() as (lab, url):
        saved = run(lab, "daily-recovery", "hasty")
        fonts = lab.settings.home / "fonts.conf"
        fonts.write_text(FONTS)
        os.environ["FONTCONFIG_FILE"] = str(fonts)
        # Subpixel text has coloured fringes on other screens, and makes a larger file.
        with chromium("--disable-lcd-text", "--font-render-hinting=none") as browser:
            page = browser.new_page(
                viewport={"width": 1200, "height": 900}, device_scale_factor=1.25
            )
            page.goto(f"{url}/runs/{saved.header.id}")
            answer = page.locator("#answer").bounding_box()
            top = {"x": 0, "y": 0, "width": 1200, "height": answer["y"] + answer["height"] + 11}
            picture = page.screenshot(clip=top)
    if len(picture) > MAX_BYTES:
        raise SystemExit(f"The picture is {len(picture):,} bytes, over {MAX_BYTES:,}.")
    PICTURE.write_bytes(picture)
    print(f"Wrote {PICTURE} ({len(picture):,} bytes)")


if __name__ == "__main__":
    main()
