FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile release-lto --locked

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release-lto/rayquota /usr/local/bin/rayquota
USER 65532
ENTRYPOINT ["/usr/local/bin/rayquota"]
