"""Many workers on NATS JetStream. `docs/cluster.md` has the set-up and the promises.

    MQTT gateway -> mapping (plan) -> consumer -> partition's engine -> journal -> gateway

The servers sort messages into a fixed number of partitions, by region. Each partition has an
engine, a consumer that feeds it in order, and a journal that holds its state, outbox and position.
Whoever last claimed a journal owns the partition: the commits of any earlier owner are refused.
"""
