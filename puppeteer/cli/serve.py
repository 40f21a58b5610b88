from puppeteer.export.server.settings import ServeSettings as Settings


def run(settings: Settings) -> None:
    from puppeteer.export.server.running import serve

    serve(settings)
