# `docker build .` compiles here. scripts/image compiles on the host instead, and supplies the stage `rootfs`.
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends jq
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin counterfoil && scripts/lib/rootfs target/release/counterfoil /rootfs

FROM scratch AS rootfs
COPY --from=build /rootfs /

FROM scratch
COPY --from=rootfs / /
LABEL org.opencontainers.image.title="Counterfoil" \
      org.opencontainers.image.description="Applies events from Kafka to Postgres exactly once" \
      org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/usr/local/bin
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["counterfoil"]
CMD ["--help"]
