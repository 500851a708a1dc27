"""Reading what the server has seen of an inline run."""


async def history_of(client, run):
    return await client.sdk.get_workflow_handle(run.id).fetch_history()


async def scheduled(client, run):
    """The names of its Temporal activities, in order."""
    events = (await history_of(client, run)).events
    names = (each.activity_task_scheduled_event_attributes.activity_type.name for each in events)
    return list(filter(None, names))


async def checkpoint_of(client, run):
    """The heartbeat details of its pending activities, as the server has them."""
    described = await client.sdk.get_workflow_handle(run.id).describe()
    pending = described.raw_description.pending_activities
    return b"".join(each.heartbeat_details.SerializeToString() for each in pending)
