import re

from support.needs import CHECKOUT

import hutch
from hutch import events, playback, testing

DOCS = CHECKOUT / "docs"
ROWS = re.findall(
    r"^\| (`.*?) \| .+ \| \[.+\]\((.+?)\) \|$", (DOCS / "reference.md").read_text(), re.MULTILINE
)


def test_the_reference_has_each_public_name_once_and_no_other():
    public = {*hutch.__all__, *events.__all__}
    public |= {f"{module.__name__}.{name}" for module in (testing, playback) for name in module.__all__}
    assert sorted(name for names, _ in ROWS for name in re.findall("`(.+?)`", names)) == sorted(public)


def test_each_link_leads_to_a_heading():
    for _, link in ROWS:
        page, _, anchor = link.partition("#")
        headings = re.findall(r"^#+ (.+)", (DOCS / page).read_text().lower(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings], (
            link
        )
