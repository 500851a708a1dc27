"""Reading what the server has recorded."""


async def events(client, id, kind):
    history = await client.sdk.get_workflow_handle(id).fetch_history()
    field = f"{kind}_event_attributes"
    return [getattr(each, field) for each in history.events if each.HasField(field)]
