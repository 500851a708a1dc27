"""Ordinary SDK code, which knows nothing of yieldwork."""

from dataclasses import dataclass

from temporalio import activity, workflow


@dataclass
class Parcel:
    sku: str
    grams: int


@activity.defn(name="weigh")
async def weigh(parcel: Parcel, wrapping: int) -> Parcel:
    return Parcel(parcel.sku, parcel.grams + wrapping)


@workflow.defn
class Ordinary:
    @workflow.run
    async def run(self, parcel: Parcel) -> tuple[bool, Parcel]:
        return workflow.unsafe.in_sandbox(), parcel
