# Build it from the top of the repository: docker build -f container/Dockerfile -t unflap .
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 tzdata \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/unflap/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

FROM python AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY pyproject.toml hatch_build.py README.md LICENSE /source/
COPY decoder /source/decoder
COPY daemon /source/daemon
RUN python3 -m venv /opt/unflap && pip install --no-cache-dir "/source[cluster]"
COPY container/compile.py /source/
RUN NUMBA_CACHE_DIR=/opt/unflap/kernels python /source/compile.py

FROM python
COPY --from=build /opt/unflap /opt/unflap
COPY container/config/unflap.toml /etc/unflap/unflap.toml
COPY --chmod=755 container/entrypoint.sh /usr/local/bin/
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/unflap unflap \
    && install -d -o unflap -g unflap -m 700 /var/lib/unflap
ENV STATE_DIRECTORY=/var/lib/unflap NUMBA_CACHE_DIR=/var/lib/unflap/kernels
USER 10001:10001
VOLUME /var/lib/unflap
# It needs `listen` in the config, on this port.
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as web; web.build_opener(web.ProxyHandler({})).open('http://127.0.0.1:8765/healthz')"]
ENTRYPOINT ["entrypoint.sh"]
CMD ["run", "--config", "/etc/unflap/unflap.toml"]
