"""One call of the model: within budget and context, streamed if wanted, and quick to cancel."""

from __future__ import annotations

import queue
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hutch import events
from hutch._control.threads import spawn
from hutch._loop.actions import Steps
from hutch._memory.history import size_of
from hutch._types.errors import AgentGenerationError, ContextOverflowError
from hutch._types.messages import ChatMessage, ChatMessageStreamDelta, MessageRole, copy_of, text_message
from hutch._types.steps import ActionStep, PlanningStep
from hutch._values.text import safe_str

if TYPE_CHECKING:
    from hutch._run.run import Run

_COPIED_MESSAGES = 16
_FULL = 0.8
"""The share of the context window at which history is compacted. The rest is for the reply."""


def ask(run: Run, step: ActionStep | PlanningStep, **options: Any) -> Steps[ChatMessage]:
    """The model's reply to the memory and the step's `request`. Both are noted in the step."""
    reply = run.unfinished.reply if run.unfinished else None
    if reply is None:
        step.request = "\n\n".join(filter(None, [*run.notices, step.request])) or None
        run.notices.clear()
        reply = yield from _ask_within_context(run, step, options)
        cost = run.model.cost(reply.counted_usage)
        run.ledger.charge(reply.counted_usage, cost)
        yield run.emit(events.ModelReplied, message=reply, cost=cost)
    step.model_output_message, step.token_usage = reply, reply.token_usage
    return reply


def _ask_within_context(
    run: Run, step: ActionStep | PlanningStep, options: dict[str, Any]
) -> Steps[ChatMessage]:
    run.ledger.admit_model_call()
    history = run.session.history
    request = [text_message(MessageRole.USER, step.request)] if step.request else []
    prompt = _prompt(run, request)
    room = history.room(run.model.context_window)
    if room is not None and history.size > room * _FULL and _compact(run, int(room * _FULL) // 2):
        prompt = _prompt(run, request)
    while True:
        step.model_input_messages = prompt
        run.emit(events.ModelCalled, messages=prompt)
        try:
            reply = yield from _call(run, prompt, options)
        except ContextOverflowError as overflow:
            history.note_overflow()
            if not _compact(run, history.size // 2):
                advice = "Shorten the task or the tools' descriptions, or use a model with a longer context."
                raise AgentGenerationError(
                    f"The prompt cannot be made to fit. {advice} {overflow}"
                ) from overflow
            prompt = _prompt(run, request)
        else:
            history.note_usage(history.size + size_of(request), reply.counted_usage)
            return reply


def _prompt(run: Run, request: list[ChatMessage]) -> Sequence[ChatMessage]:
    if run.agent._overrides("write_memory_to_messages"):
        return [*run.agent.write_memory_to_messages(), *request]
    return run.session.history.prompt(run.session.memory, request)


def _own_copy(prompt: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Some models edit the messages that they get. Copying a long history whole would cost every step."""
    messages = list(prompt)
    for index in {0, *range(max(len(messages) - _COPIED_MESSAGES, 0), len(messages))}:
        messages[index] = copy_of(messages[index])
    return messages


def _compact(run: Run, target: int) -> bool:
    session = run.session
    if count := session.history.compact(session.memory, target, run.actions.describe_variables()):
        run.emit(events.HistoryCompacted, steps=count)
    return bool(count)


def _call(run: Run, prompt: Sequence[ChatMessage], options: dict[str, Any]) -> Steps[ChatMessage]:
    """The model runs on another thread, so that even one that cannot be cancelled can be left behind."""
    inbox: queue.SimpleQueue[ChatMessageStreamDelta | None] = queue.SimpleQueue()
    pieces: list[str] = []

    def on_delta(delta: ChatMessageStreamDelta) -> bool:
        inbox.put(delta)
        pieces.append(text := delta.content or "")
        return any(mark in text for mark in ":>\n") and run.actions.is_inventing("".join(pieces))

    streams = run.agent.stream_outputs or run.tree.watch.stream
    run.token.check()
    with run.tree.waiting_room.working(), run.token.on_cancel(lambda: inbox.put(None)):
        call = spawn(
            lambda: run.model.reply(_own_copy(prompt), on_delta=on_delta if streams else None, **options)
        )
        call.add_done_callback(lambda _: inbox.put(None))
        while (delta := inbox.get()) is not None and not run.token.cancelled:
            yield run.emit(events.ModelDelta, delta=delta)
    if not call.done() or call.exception() is not None:
        run.token.check()
    try:
        return call.result()
    except ContextOverflowError:
        raise
    except Exception as error:
        raise AgentGenerationError(
            f"The model call failed: {safe_str(error) or type(error).__name__}"
        ) from error
