"""One message in the mailbox: decoding it, and waiting if this worker cannot."""

from typing import TYPE_CHECKING, Any

from ...codecs import Codec
from ...dsl import Channel, CodecError, Request, Update
from ...dsl.workflows import WorkflowDefinition
from ..protocol.carryover import MessageKey
from ..protocol.effects import StartTimer
from ..protocol.events import Message
from ..protocol.messages import decode_value
from ..protocol.options import wait_for_deploy

if TYPE_CHECKING:
    from .run import Run

type Declaration = Channel[Any] | Update[Any, Any]


#: Names a queue of messages: whether they are updates, and their name.
type QueueKey = tuple[bool, str]


class BufferedMessage:
    """A message in the mailbox. It is decoded when something first asks for it."""

    decoded_as: Declaration | None = None
    value: Any = None
    decodings = 0
    #: Whether it waits for a worker that can read it.
    held = False

    def __init__(self, number: int, message: Message, definition: WorkflowDefinition) -> None:
        self.number, self.message = number, message
        is_update, name, key = message.caller is not None, message.name, message.key
        self.queue = is_update, definition.route(is_update, name)
        self.key = None if key is None else MessageKey(is_update, name, key)
        self.callers = [message.caller]
        #: Other values that have come under a signal's key, for if this one does not decode.
        self.resent: list[Message] = []


def decode_into(
    codec: Codec, buffered: BufferedMessage, declaration: Declaration
) -> CodecError | None:
    """Give a message the value that the program is to see, or return why there is none."""
    message = buffered.message
    try:
        value = decode_value(codec, declaration, message.name, message.args)
    except CodecError as error:
        return error
    if isinstance(declaration, Update):
        value = Request(declaration, value, message.id or str(buffered.number))
    buffered.value = value
    return None


class Unreadable:
    """A signal that is held until some worker can read it.

    A run moves to a worker with newer code only when it has a task, so a timer gives it one now
    and then. Only the try that succeeds leaves a marker.
    """

    def __init__(
        self, run: Run, buffered: BufferedMessage, channel: Declaration, problem: CodecError | None
    ) -> None:
        self._run, self.buffered, self._channel, self._tries = run, buffered, channel, 0
        buffered.held = True
        text = f"a message on {channel.name} waits for a worker that can read it"
        run.warn(run.root, text)
        run.status.set_blocked(self, f"{text}, or for skip({channel.name!r}): {problem}")
        self._wait()

    def release(self) -> None:
        """Let the mailbox try the message again."""
        run, self.buffered.held = self._run, False
        run.operations.drop(self._timer)
        run.status.set_blocked(self, None)
        del run.mailbox.unreadable[self._channel.name]
        run.mailbox.matched[self.buffered.queue] = None

    def _wait(self) -> None:
        self._tries += 1
        timer = StartTimer(
            wait_for_deploy(self._tries), "waiting for a deploy", for_deploy="workflow"
        )
        self._timer = self._run.operations.start(timer, None, lambda _: self._try_again())

    def _try_again(self) -> None:
        run, buffered = self._run, self.buffered

        def judge() -> str | None:
            if decode_into(run.codec, buffered, self._channel) is None:
                return "read"
            return "history" if run.admission.nearly_full() else None

        key = f"m{buffered.number}.{buffered.decodings}r{self._tries}"
        verdict = run.admission.decide(key, judge, "read", "history")
        if verdict == "read":
            self.release()
        elif verdict == "history":
            run.admission.fail_run()
        else:
            self._wait()
