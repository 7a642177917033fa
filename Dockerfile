# The runtime image needs the build image's glibc or a later one, and libgcc.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /build
COPY . .
RUN cargo build --release --locked

FROM ${RUNTIME_IMAGE}
COPY --from=build /build/target/release/tollgate /usr/local/bin/tollgate
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["/usr/local/bin/tollgate"]
