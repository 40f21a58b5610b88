from puppeteer.serving.settings import ServeSettings as Settings


def run(settings: Settings) -> None:
    from puppeteer.serving.running import serve

    serve(settings)
