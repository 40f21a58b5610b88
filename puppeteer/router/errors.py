"""The one error that users are meant to read. Its message names the cause, the place and the fix."""


class PuppeteerError(Exception):
    """A problem with the user's input or setup; the command line prints it without a traceback."""
