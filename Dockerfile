# The standalone tools:
#   docker build -t cassandra-cdc .
#   docker run --rm -v backfill:/work cassandra-cdc cassandra-cdc backfill --help
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN for main in plugin/*/src/main.rs; do \
      cargo install --locked --root /out --target-dir target --path "${main%/src/main.rs}" || exit; \
    done

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10000 --create-home --home-dir /work cdc
COPY --from=build /out/bin/ /usr/local/bin/
USER 10000
# The data folder goes here. Keep it on a volume, so that a new container resumes.
WORKDIR /work
CMD ["cassandra-cdc", "--help"]
