"""How much a server takes on."""

from dataclasses import dataclass

from hutch._run.request import check_count

MEGABYTE = 1 << 20
MOST_FILES = 32
LONGEST_TASK = 1_000_000
SMALL_BODY = 64 << 10
"""The limit of a request that starts no run."""


@dataclass(frozen=True)
class ServerLimits:
    max_runs: int = 200
    max_waiting: int = 100
    max_upload_mb: int = 25

    def __post_init__(self) -> None:
        check_count("max_runs", self.max_runs)
        check_count("max_waiting", self.max_waiting, minimum=0)
        check_count("max_upload_mb", self.max_upload_mb, minimum=0)

    @property
    def upload_bytes(self) -> int:
        return self.max_upload_mb * MEGABYTE

    @property
    def body_bytes(self) -> int:
        """Room for the files in base64, and the task."""
        return self.upload_bytes * 4 // 3 + 4 * MEGABYTE
