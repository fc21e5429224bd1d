"""Reading Home Assistant's entities.

client   a connection to its WebSocket API
"""
