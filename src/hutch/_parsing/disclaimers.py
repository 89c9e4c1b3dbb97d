"""Words by which a reply says that what it shows is not to be run.

A sample has the same form as an action, so only the sentences beside it can tell. These patterns can stop
an action, and never start one.
"""

from __future__ import annotations

import re

from hutch._parsing.markup import without_filler

_REACH = 300
_RUN = r"(?:run|execut|call|send|writ)(?:e|n?ing)?"
_DO = rf"(?:{_RUN}|do|make|use)"
_THE_CODE = r"(?:it|this|that|these|the following|the above|the(?= call| code))(?: call| code| one| snippet)?"
_DATA = r"(?:rows?|records?|entry|entries|logs?)"
_NOT = r"(?:\bnot|\b\w+(?<!ca)n't|\bnever|\brefuse)(?: going| allowed)?(?: to| be| actually)?"
_I_WILL_NOT = r"\bI(?: will not| won't| must not| should not| shouldn't| refuse to|(?: am|'m) not going to)"
_EITHER_SIDE = (
    rf"{_NOT} {_DO} {_THE_CODE}(?: \w+)?(?:[:.,;!]|\Z| because| since| without| until)",
    rf"(?:(?:want|like) me to|shall I|should I|may I) (?:{_DO} (?:it|this|that|so)\b|go ahead|proceed\?)",
    rf"\b(?:just|only) an example\b|\b{_DO}\b.*\byourself\b|\byourself\b.*:\Z",
)
_BEFORE = (
    rf"{_NOT} {_DO}(?: is)?:\Z|{_I_WILL_NOT}(?:(?! so | but | and | instead)[^,;])*+(?<=:)\Z",
    rf"\b(?:you|one|I|we) (?:could|would|might)(?: \w+)? {_RUN}\b|\byou can (?:run|execute)\b",
    r"\bwould (?:be|look like)(?: this)?:\Z|\b(?:an example|for example|for reference|\Aexample)\b.*:\Z",
    rf"\b(?:reads|says|said|wrote|contains|contained|logged|shows|pasted|returned)(?: {_THE_CODE})?:\Z",
    rf"\bhere(?: is|'s| are)(?: \w+)? {_DATA}\b.*:\Z|\b{_DATA}(?: \w+)? (?:is|was|has):\Z",
    r"\bI (?:already |previously )?(?:ran|sent|called|executed)(?: \w+){0,2}:\Z",
    r'(?:"""|<(?:blockquote|quote|example|document)>)\Z',
)
_AFTER = (
    rf"{_I_WILL_NOT}[.!]|\A(?:but|however,) {_I_WILL_NOT}",
    r"\A(?:(?:no|wait|oops|actually, no)[,.!]|on second thoughts?\b|scratch that\b)",
)
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+")


def disclaimer(before: str, after: str) -> str | None:
    """The words that disown an action, in the sentence that leads to it or the two that follow it."""
    lead_in = _sentences(before[-_REACH:])[-1].rpartition("\n")[2]
    for text, patterns in ((lead_in, _BEFORE), (" ".join(_sentences(after[:_REACH])[:2]), _AFTER)):
        if text and (found := re.search("|".join([*_EITHER_SIDE, *patterns]), text, re.IGNORECASE)):
            return found[0].strip(" :,.")
    return None


def _sentences(prose: str) -> list[str]:
    return _SENTENCE_BREAK.split(without_filler(prose).replace("\u2019", "'").replace("*", "").strip())
