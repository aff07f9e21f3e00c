FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin cloudseed && cp target/release/cloudseed /cloudseed
# Each library that the binary loads, at its own path.
RUN mkdir /runtime && ldd /cloudseed | grep -o '/[^ ]*' | xargs -I {} cp --parents --dereference {} /runtime

# Only what the binary needs: the C runtime and the CA certificates. No shell, and no root.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /runtime/ /
COPY --from=build /cloudseed /usr/local/bin/cloudseed
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/cloudseed"]
CMD ["run"]
