"""The server's address and limits."""

from maskwright.errors import InputError, require, require_positive
from maskwright.options.inference import ServeOptions


class ServerSettings(ServeOptions):
    """Validated server options."""

    def __post_init__(self) -> None:
        require(self.host, "--host is empty; 0.0.0.0 is every address")
        require(0 <= self.port < 65_536, f"--port must be 0 to 65535, not {self.port}")
        require(
            self.api_key is None
            or (self.api_key.isascii() and self.api_key.split() == [self.api_key]),
            "the API key must be ASCII, without spaces, and not empty",
        )
        require_positive(**self.limits)

    def __repr__(self) -> str:
        return f"ServerSettings({self.host}:{self.port})"  # never the key

    @property
    def limits(self) -> dict[str, int]:
        return {
            "max_queue": self.max_queue,
            "max_body_bytes": self.max_body_bytes,
            "max_items": self.max_items,
            "max_tokens": self.max_tokens,
        }


class Refusal(InputError):
    """A rejected request with an HTTP status other than 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
