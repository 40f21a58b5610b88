"""Where a run is reported, beside its folder."""

from puppeteer.schema import Section


class Tracker(Section):
    pass
