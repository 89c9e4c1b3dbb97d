"""What a client asked of a run. The store keeps it, uploads too, so that any server can carry on."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hutch._server.errors import invalid, too_large
from hutch._server.limits import LONGEST_TASK, MOST_FILES, ServerLimits

if TYPE_CHECKING:
    from hutch._store.store import RunStore

_KEY = "server/order"
_IMAGE_FILE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_BAD_NAME = re.compile(r"[/\\\x00-\x1f\x7f]|^\.{0,2}$")
_MOST_PIXELS = 50_000_000
_LONGEST_SIDE = 2048


@dataclass(frozen=True)
class TaskSubmission:
    task: str
    run_id: str
    continues: str | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.task.strip():
            raise invalid("The task is empty. Say what the agent should do.")
        if len(self.task) > LONGEST_TASK:
            raise too_large(f"The task is over {LONGEST_TASK:,} characters long. Attach long text as a file.")

    def move_to(self, store: RunStore) -> None:
        """Record it, and let go of its files, so that a queue of runs does not hold them in memory."""
        if not (self.continues or self.files or self.variables):
            return  # The run's own record says it all.
        for name, content in self.files.items():
            store.put(self.run_id, _upload_key(name), content)
        uploads = [{"name": name, "size": len(content)} for name, content in self.files.items()]
        store.put(self.run_id, _KEY, {"task": self.task, "continues": self.continues, "uploads": uploads})
        self.files.clear()


def saved_submission(store: RunStore, run_id: str) -> dict[str, Any]:
    return store.get(run_id, _KEY) or {"task": None, "continues": None, "uploads": []}


def read_upload(store: RunStore, run_id: str, name: str) -> bytes | None:
    content: bytes | None = store.get(run_id, _upload_key(name))
    return content


def conversation_uploads(store: RunStore, run_id: str | None) -> dict[str, bytes]:
    """The latest file of each name that was sent with a run, or with those that it continues."""
    files: dict[str, bytes] = {}
    seen = set()
    while run_id is not None and run_id not in seen:  # A deleted run's id can be used again.
        seen.add(run_id)
        submission = saved_submission(store, run_id)
        for name in {upload["name"] for upload in submission["uploads"]} - files.keys():
            files[name] = read_upload(store, run_id, name) or b""
        run_id = submission["continues"]
    return files


def decoded_files(encoded: Iterable[tuple[str, str]], limits: ServerLimits) -> dict[str, bytes]:
    """Files by name, from pairs of a name and base64."""
    files: dict[str, bytes] = {}
    for name, data in encoded:
        if _BAD_NAME.search(name) or len(name.encode()) > 255:
            raise invalid(f"{name[:100]!r} is no file name. Give one of up to 255 bytes, without a folder.")
        if name in files:
            raise invalid(f"Two files are named {name!r}. Rename one of them.")
        if len(files) == MOST_FILES:
            raise too_large(f"A run takes at most {MOST_FILES} files. Send them as one archive.")
        try:
            files[name] = base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise invalid(f"The data of {name!r} is not base64.") from None
    if sum(map(len, files.values())) > limits.upload_bytes:
        raise too_large(f"A run's files may total {limits.max_upload_mb} MB. --max-upload-mb allows more.")
    return files


def as_picture(name: str, content: bytes) -> Any:
    """An image file as the model is to see it, upright and of a modest size. None for any other file."""
    if not _IMAGE_FILE.match(content):
        return None
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        return content  # Providers take these formats as they are.
    try:
        image = Image.open(io.BytesIO(content))
        if image.width * image.height > _MOST_PIXELS:
            raise ValueError(f"it has over {_MOST_PIXELS:,} pixels")
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        return ImageOps.exif_transpose(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "it is damaged" if isinstance(error, UnidentifiedImageError) else error
        raise invalid(f"The image {name!r} cannot be read: {reason}.") from None


def _upload_key(name: str) -> str:
    return f"server/upload/{name}"
