"""The live page, `replay --html`, `/metrics` and `/healthz`. Only `server` imports aiohttp.

server     the routes; `access` says who may use them
present    how the regions stand now, read from the engines; `metrics` is that for Prometheus
past       the history, as the page asks for it; `what_if` plays it under other settings
applying   writes those to the config file; `settings` says which there are
timeline   draws a trace, with `series` for its readings, `level`, `outages`, and `view`
report     the same timelines for a replay, and what went wrong in them
page       puts the files of viewer/ together as one HTML document
"""
