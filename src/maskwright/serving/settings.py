"""Where the server listens, and how much it takes on."""

from dataclasses import dataclass, field

from maskwright.errors import InputError, require, require_positive


@dataclass(frozen=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = field(default=None, repr=False)
    max_queue: int = 64
    max_body_bytes: int = 1_000_000
    max_items: int = 256
    max_tokens: int = 65_536

    def __post_init__(self) -> None:
        require(self.host, "--host is empty; 0.0.0.0 is every address")
        require(0 <= self.port < 65_536, f"--port must be 0 to 65535, not {self.port}")
        require(
            self.api_key is None
            or (self.api_key.isascii() and self.api_key.split() == [self.api_key]),
            "the API key must be ASCII, without spaces, and not empty",
        )
        require_positive(**self.limits)

    @property
    def limits(self) -> dict[str, int]:
        return {name: value for name, value in vars(self).items() if name.startswith("max_")}


class Refusal(InputError):
    """Of a request, with another status than 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
