# `docker build -t unflap .` makes the container. Home Assistant's Supervisor makes its app from the
# same file, and is told apart by passing BUILD_ARCH. It looks for this file beside config.yaml, and
# builds from that folder alone, which is why both are at the top of the project.
ARG BASE=docker.io/library/debian:bookworm-slim
ARG BUILD_ARCH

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

FROM python AS installed
COPY --from=build /opt/unflap /opt/unflap

FROM installed AS unflap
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

# It stays root, since the Supervisor gives an app folders that only root may write to.
FROM installed AS unflap-app
ENV NUMBA_CACHE_DIR=/opt/unflap/kernels
CMD ["python", "-m", "unflapd.app"]

FROM unflap${BUILD_ARCH:+-app}
