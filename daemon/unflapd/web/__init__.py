"""The live page, `replay --html`, `/metrics` and `/healthz`. Only `server` imports aiohttp.

server     the routes; `access` says who may use them
present    how the regions stand now, read from the engines. The past is `unflapd.history`'s
metrics    the same for Prometheus
page       puts the files of viewer/ together as one HTML document
"""
