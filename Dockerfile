FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/rifl && /opt/rifl/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
COPY --from=build /opt/rifl /opt/rifl
RUN useradd --uid 10001 --home-dir /data --no-create-home rifl && install -d -o rifl -g rifl -m 700 /data
# Compiled kernels are cached under HOME, so the rest of the file system can be read-only.
ENV PATH=/opt/rifl/bin:$PATH HOME=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8443
CMD ["rifl-server", "run", "--host", "0.0.0.0"]
