# From the checkout's root, after `cargo build --release`:
#   docker build --file deploy/Dockerfile --tag hearth target/release
FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates curl debian-archive-keyring e2fsprogs erofs-utils iptables mmdebstrap nftables zstd \
    && rm -rf /var/lib/apt/lists/*
COPY hearth /usr/local/bin/
ENTRYPOINT ["hearth"]
