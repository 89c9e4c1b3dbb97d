"""What a value lost on its way across. Whoever takes it apart or builds it says so here."""

from contextvars import ContextVar

_MAX_LOSSES = 10

current_losses: ContextVar[list[str] | None] = ContextVar("current_losses", default=None)
"""Those of the codec that is at work."""


def report_loss(text: str) -> None:
    losses = current_losses.get()
    if losses is not None and text not in losses and len(losses) < _MAX_LOSSES:
        losses.append(text)
