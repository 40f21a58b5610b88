"""Where a model's calls come from. Two servers may give one name, such as `default`, to different models."""

import hashlib
from dataclasses import dataclass
from urllib.parse import urlsplit

from puppeteer.models.keys import is_local
from puppeteer.models.spec import LiveModel, OpenAIModel
from puppeteer.router.errors import PuppeteerError


@dataclass(frozen=True)
class Origin:
    name: str  # the key of `models` in env.yaml
    spec: OpenAIModel

    @property
    def hashes(self) -> set[str]:
        """One for each replica. A recording holds these, and never an address."""
        return {_hashed(url) for url in self.spec.base_url}

    def require_same_model(self, known: set[str]) -> None:
        """`known` has the hashes of the addresses that the stored calls came from.

        A replica that is listed beside a known address is thereby said to be the same model.
        """
        if known and known.isdisjoint(self.hashes) and self.spec.same_model_at not in self.spec.base_url:
            raise PuppeteerError(
                f'models.{self.name}: the recorded replies of "{self.spec.name}" came from another base_url. If it is '
                f'the same model, add `same_model_at: "{self.spec.base_url[0]}"` to models.{self.name}, and they are '
                "used again. If it is another, give it a new `version`, and its calls are made anew"
            )


def origin_of(name: str, spec: LiveModel) -> Origin | None:
    """The other kinds have none, as their `name` says which weights or function they run."""
    return Origin(name, spec) if isinstance(spec, OpenAIModel) else None


def _hashed(url: str) -> str:
    """Part of the recording format."""
    parts = urlsplit(url)
    host = "localhost" if is_local(url) else parts.hostname
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return hashlib.sha256(f"{host}:{port}{parts.path}".encode()).hexdigest()[:32]
