"""The values that need most care, through a workflow and an activity under each driver."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

import attrs
import numpy as np
import numpy.typing as npt
import pandas as pd
import pydantic
from cattrs.gen import override
from temporalio.api.common.v1 import WorkflowExecution

from yieldwork.dsl import Activity, Program, workflow


class Patch(pydantic.BaseModel):
    anchor: datetime
    coupon: str | None = None
    seats: int = 1


@attrs.frozen
class Job:
    patch: Annotated[Patch, override(rename="changes")]
    weights: npt.NDArray[np.float64]
    extra: dict[str, object]


async def tabulate(job: Job, blob: bytes, message: WorkflowExecution) -> pd.DataFrame:
    changed = ",".join(job.patch.model_dump(exclude_unset=True))
    labels = [changed, str(job.patch.anchor.tzinfo), blob.hex(), message.workflow_id]
    return pd.DataFrame({"label": labels, "weight": job.weights})


@workflow
def summarise(job: Job) -> Program[tuple[list[str], float]]:
    frame = yield from Activity(tabulate, job, b"\xff", WorkflowExecution(workflow_id="w"))
    return list(frame["label"]), frame["weight"].to_numpy().mean()


async def test_each_arrives_as_it_was_sent(driver):
    patch = Patch(anchor=datetime(2027, 1, 1, 9, tzinfo=ZoneInfo("Europe/Paris")))
    job = Job(patch, np.arange(4.0), {"rows": [[n] for n in range(200)]})
    async with driver(summarise, activities=[tabulate]) as stage:
        run = await stage.start(summarise, job)
        assert await run.result() == (["anchor", "Europe/Paris", "ff", "w"], 1.5)
