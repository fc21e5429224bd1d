"""Checking the servers, and creating what is absent."""

import asyncio

from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo, DeliverPolicy, StreamConfig
from nats.js.errors import NotFoundError

from unflap import InputError
from unflapd.cluster.link import TIMEOUT, NatsLink
from unflapd.cluster.partitioning import to_subject
from unflapd.cluster.plan import Plan

# The gateway keeps a QoS 1 message here until every consumer that wants it has acknowledged it.
GATEWAY_STREAM = "$MQTT_msgs"
GATEWAY_PREFIX = "$MQTT.msgs."
RETAINED_STREAM = "$MQTT_rmsgs"
_ACK_WAIT = 5.0


async def prepare(link: NatsLink, plan: Plan) -> None:
    """The gateway must have had a client, which makes it create its streams."""
    if not link.carries_dots:
        plan.refuse_dots()
    await link.retry(lambda: _check_replicas(link, plan))
    await link.retry(lambda: ensure_journals(link, plan))
    await link.retry(lambda: _check_mappings(link, plan))
    # For all partitions, so that those whose workers start later miss nothing.
    numbers = range(plan.cluster.partitions)
    await asyncio.gather(*(ensure_consumer(link, plan, number) for number in numbers))


def consumer_name(plan: Plan, partition: int) -> str:
    return f"{plan.name}_{partition}"


async def ensure_consumer(link: NatsLink, plan: Plan, partition: int) -> ConsumerInfo:
    """Its description identifies the stream, which counts from 1 again if it is made anew."""
    return await link.retry(lambda: _find_consumer(link, plan, partition))


async def _find_consumer(link: NatsLink, plan: Plan, partition: int) -> ConsumerInfo:
    name = consumer_name(plan, partition)
    try:
        consumer: ConsumerInfo = await link.js.consumer_info(GATEWAY_STREAM, name)
    except NotFoundError:
        stream = await link.js.stream_info(GATEWAY_STREAM)
        wanted = ConsumerConfig(
            durable_name=name,
            description=f"unflap, on the stream of {stream.created}",
            filter_subject=GATEWAY_PREFIX + to_subject(plan.inbound(partition) + "#"),
            deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=stream.state.last_seq + 1,
            # One by one: for `ALL`, a 2.9 cluster drops only the message that was named.
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=_ACK_WAIT,
            max_ack_pending=-1,
        )
        consumer = await link.js.add_consumer(GATEWAY_STREAM, wanted)
    return consumer


async def replicate_retained(link: NatsLink, plan: Plan) -> None:
    """Let every server go on hearing of retained messages when another has died.

    Each learns of them through a consumer. Since 2.10 that has a single replica, on any server,
    and without it the server gives new subscribers old retained messages for good.
    """
    replicas = plan.cluster.replicas
    if replicas == 1:
        return
    for consumer in await link.js.consumers_info(RETAINED_STREAM):
        config = consumer.config
        is_gateways = consumer.name.startswith(RETAINED_STREAM)
        if is_gateways and not (config.durable_name or config.num_replicas):
            await link.js.add_consumer(RETAINED_STREAM, config, num_replicas=replicas)


async def _check_replicas(link: NatsLink, plan: Plan) -> None:
    stream = await link.js.stream_info(GATEWAY_STREAM)
    replicas = stream.config.num_replicas or 1
    if replicas < plan.cluster.replicas:
        raise InputError(
            f"replicas is {plan.cluster.replicas}, but the gateway's stream {GATEWAY_STREAM} has "
            f"{replicas}; set stream_replicas in the servers' mqtt block, or lower replicas"
        )


async def ensure_journals(link: NatsLink, plan: Plan) -> None:
    subjects = [plan.journal(number) for number in range(plan.cluster.partitions)]
    try:
        stream = await link.js.stream_info(plan.name)
    except NotFoundError:
        wanted = StreamConfig(plan.name, subjects=subjects, num_replicas=plan.cluster.replicas)
        stream = await link.js.add_stream(wanted)
    existing = len(stream.config.subjects or ())
    if existing != len(subjects):
        raise InputError(
            f"the stream {plan.name} holds the state of {existing} partitions, and the config says "
            f"{len(subjects)}; regions cannot change partition, so set partitions = {existing}"
        )


async def _check_mappings(link: NatsLink, plan: Plan) -> None:
    """Without the right ones, frames would go nowhere, or to a partition that lacks their past."""
    answers = await link.subscribe(f"$UNFLAP.{plan.name}.probe.*", max_msgs=1)
    await link.publish(plan.probe)
    await link.flush(int(TIMEOUT))
    await link.flush(int(TIMEOUT))  # nats-py may send the first ping ahead of the probe
    if not answers.pending_msgs or (await answers.next_msg()).subject != plan.probe_target:
        raise InputError(
            "the server's mappings are not those of this config; put the output of "
            "`unflap cluster-config` in the config of every server, and reload them"
        )
