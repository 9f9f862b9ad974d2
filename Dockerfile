ARG BUILD_IMAGE=rust:1.100-bookworm
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
# Linked statically, so that the runtime image needs no libraries.
RUN cargo rustc --locked --release --bin berth -- -C target-feature=+crt-static -C strip=debuginfo \
    && cp target/release/berth /etc/ssl/certs/ca-certificates.crt /

FROM ${RUNTIME_IMAGE}
# For extenders and API servers whose certificates come from a public authority.
COPY --from=build /ca-certificates.crt /etc/ssl/certs/
COPY --from=build /berth /berth
USER 65532:65532
EXPOSE 10259
ENTRYPOINT ["/berth"]
