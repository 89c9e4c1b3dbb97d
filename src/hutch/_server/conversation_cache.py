"""The latest conversations, kept alive in case they go on. Any other is rebuilt from the store."""

from __future__ import annotations

import asyncio
from concurrent.futures import Future

from hutch._control.threads import spawn
from hutch._server.served_conversation import ServedConversation

_MOST_KEPT = 8
_KEPT_SECONDS = 15 * 60


class ConversationCache:
    def __init__(self) -> None:
        self._kept: dict[str, tuple[ServedConversation, asyncio.TimerHandle]] = {}
        self._closing: list[Future[None]] = []
        self._is_closed = False

    def put(self, run_id: str, conversation: ServedConversation, *, is_usable: bool) -> None:
        if not is_usable or self._is_closed:
            self._close(conversation)
            return
        self._drop(run_id)
        expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._drop, run_id)
        self._kept[run_id] = conversation, expiry
        if len(self._kept) > _MOST_KEPT:
            self._drop(next(iter(self._kept)))

    def take(self, run_id: str) -> ServedConversation | None:
        """The conversation that ended with this run."""
        if run_id not in self._kept:
            return None
        conversation, expiry = self._kept.pop(run_id)
        expiry.cancel()
        return conversation

    async def aclose(self) -> None:
        self._is_closed = True
        for run_id in list(self._kept):
            self._drop(run_id)
        await asyncio.gather(*map(asyncio.wrap_future, self._closing), return_exceptions=True)

    def _drop(self, run_id: str) -> None:
        if conversation := self.take(run_id):
            self._close(conversation)

    def _close(self, conversation: ServedConversation) -> None:
        self._closing = [*(one for one in self._closing if not one.done()), spawn(conversation.close)]
