"""MQTT topics as the NATS subjects that the gateway makes of them."""

_WILDCARDS = {"+": "*", "#": ">"}


def to_subject(topic: str) -> str:
    """Also for a filter. An empty level becomes `/`, and a dot `//`."""
    return ".".join(
        _WILDCARDS.get(level) or level.replace(".", "//") or "/" for level in topic.split("/")
    )


def to_topic(subject: str, dots: bool) -> str:
    """Without `dots`, which servers before 2.10 refuse, no topic comes out with one."""
    if "/" not in subject:
        return subject.replace(".", "/")
    return "/".join(
        "" if token == "/" else token.replace("//", ".") if dots else token
        for token in subject.split(".")
    )
