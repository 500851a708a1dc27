"""Taking the leases of one client's interpreted runs. This needs no SDK worker."""

import asyncio
import logging
import uuid
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeTaskQueueRequest,
    PollActivityTaskQueueRequest,
    PollActivityTaskQueueResponse,
)
from temporalio.common import RawValue
from temporalio.converter import ActivitySerializationContext

from ..protocol.interpreted import LEASE, Lease, resume_queue
from ..sdk import wire
from ..sdk.errors import with_retries

if TYPE_CHECKING:
    from .client import Client

_LOG = logging.getLogger("yieldwork")
_MOST_POLLS = 16


class Taken(NamedTuple):
    """A lease whose task token this process has."""

    lease: Lease
    token: bytes
    context: ActivitySerializationContext
    #: Of the holder.
    run_id: str


class Leases:
    """One client's polls."""

    def __init__(self, client: Client) -> None:
        self._client = client
        #: The task queue on which this client's runs are offered their next leases.
        self._queue = f"yieldwork.owner.{uuid.uuid4().hex}"
        self._waiting: dict[str, asyncio.Future[Taken]] = {}
        self._polls: set[asyncio.Task[None]] = set()
        self._checked: set[str] = set()
        self._owners = 0

    def new_owner(self) -> str:
        """A name under which a holder can offer leases to this client alone."""
        self._owners += 1
        return f"{self._queue}#{self._owners}"

    def expect(self, owner: str) -> asyncio.Future[Taken]:
        """The next lease for that name. Cancel it to stop waiting."""
        waiting = self._waiting[owner] = asyncio.get_running_loop().create_future()
        waiting.add_done_callback(lambda _: self._forget(owner, waiting))
        self._poll_enough()
        return waiting

    def _poll_enough(self, ended: asyncio.Task[None] | None = None) -> None:
        """Any poll may bring any run's lease, so none is cancelled while a run waits."""
        self._polls.discard(ended)
        waiting = [each for each in self._waiting.values() if not each.done()]
        if ended and not ended.cancelled() and (error := ended.exception()):
            for each in waiting:
                each.set_exception(error)
            return
        while len(self._polls) < min(len(waiting), _MOST_POLLS):
            self._polls.add(poll := asyncio.create_task(self._poll_own()))
            poll.add_done_callback(self._poll_enough)

    def _forget(self, owner: str, waiting: asyncio.Future[Taken]) -> None:
        if self._waiting.get(owner) is waiting:
            del self._waiting[owner]
        if not self._waiting:
            polls, self._polls = self._polls, set()
            for poll in polls:
                poll.cancel()

    async def _poll_own(self) -> None:
        taken = await self._poll(self._queue)
        waiting = self._waiting.get(taken.lease.owner)
        if waiting and not waiting.done():
            waiting.set_result(taken)

    async def take_over(self, id: str) -> Taken:
        """Wait for a run to lose its owner, and take the lease that it then offers to anyone."""
        return await self._poll(resume_queue(id))

    async def _poll(self, queue: str) -> Taken:
        sdk = self._client.sdk
        request = PollActivityTaskQueueRequest(
            namespace=sdk.namespace, task_queue=TaskQueue(name=queue), identity=sdk.identity
        )
        task = PollActivityTaskQueueResponse()
        while task.activity_type.name != LEASE:
            task = await with_retries(
                lambda: sdk.workflow_service.poll_activity_task_queue(request)
            )
        context = ActivitySerializationContext(
            namespace=sdk.namespace,
            workflow_id=task.workflow_execution.workflow_id,
            workflow_type=task.workflow_type.name,
            activity_type=LEASE,
            activity_id=task.activity_id,
            activity_task_queue=queue,
            is_local=False,
        )
        converter = sdk.data_converter.with_context(context)
        (value,) = await converter.decode(task.input.payloads, [RawValue])
        lease = msgspec.json.decode(wire.data_of(value), type=Lease)
        return Taken(lease, task.task_token, context, task.workflow_execution.run_id)

    async def warn_if_unserved(self, task_queue: str, name: str) -> None:
        """Say, once for each queue, if no worker polls it for activities."""
        if task_queue in self._checked:
            return
        self._checked.add(task_queue)
        sdk = self._client.sdk
        request = DescribeTaskQueueRequest(
            namespace=sdk.namespace,
            task_queue=TaskQueue(name=task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        if not (await sdk.workflow_service.describe_task_queue(request)).pollers:
            _LOG.warning(
                "%s waits, because no worker polls the task queue %r; start one, or pass "
                "activities= to interpret()",
                name,
                task_queue,
            )
