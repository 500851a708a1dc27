"""Replaying an interpreted run, over the part of its journal that is in its holder's history."""

from typing import TYPE_CHECKING

from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter

from ...codecs import Codec
from ...codecs.payloads import codec_for
from ...dsl.workflows import WorkflowDefinition
from ...interpreters.client.journaled_run import transcript_of
from ...interpreters.protocol.journal import JournalError
from ...interpreters.protocol.limits import Limits
from ...interpreters.sdk.journals import journal_in
from .comparison import Difference
from .effect_log import EffectLog

if TYPE_CHECKING:
    from .check import ReplayOptions


async def differences(
    definition: WorkflowDefinition,
    history: WorkflowHistory,
    options: ReplayOptions,
    effect_log: EffectLog,
) -> list[Difference]:
    """Why this code could not resume the run, if it could not."""
    converter = options.get("data_converter") or DataConverter.default
    try:
        stored = await journal_in(history, converter, options.get("namespace", "default"))
    except Exception as error:
        return [Difference("unreadable", f"its events cannot be read: {error}")]
    given = codec_for(options.get("codec") or Codec(), converter), options.get("limits") or Limits()
    try:
        effect_log.lines += transcript_of(definition, history.workflow_id, stored, *given).lines
    except JournalError as error:
        return [Difference("step", str(error))]
    return []
