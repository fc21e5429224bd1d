"""The live page, `/metrics` and `/healthz`. Only `server` imports aiohttp.

engine -> monitor -> history -> views -> server -> static/
"""
