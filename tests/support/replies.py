"""Reading a reply's text as each kind of agent does."""

from hutch import ChatMessage
from hutch._parsing.call_replies import CallReplies
from hutch._parsing.code_replies import MARKDOWN_TAGS, CodeReplies

is_inventing = CodeReplies().is_inventing


def read_code(reply, tags=MARKDOWN_TAGS, finish_reason=None):
    return CodeReplies(tags).read(ChatMessage("assistant", reply, finish_reason=finish_reason))


def read_calls(reply, *keys):
    return CallReplies(*keys).read(ChatMessage("assistant", reply, finish_reason="stop"), "call")


def calls_in(reply, *keys):
    return [(call.name, call.arguments) for call in read_calls(reply, *keys).calls]
