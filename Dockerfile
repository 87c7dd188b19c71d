# One image with all five programs. The runtime's glibc must be no older than the builder's.
ARG RUST_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
ARG CARGO_PROFILE=release
WORKDIR /src
COPY . .
# Any change of the sources discards this layer, so the build folder is not worth keeping in it.
RUN CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false \
    cargo build --locked --workspace --profile "$CARGO_PROFILE" \
        --bin gpuinv --bin gpuinv-agent --bin gpuinv-kube --bin gpuinv-server --bin gpuinv-sim \
    && mkdir /out \
    && for program in gpuinv gpuinv-agent gpuinv-kube gpuinv-server gpuinv-sim; do mv target/*/$program /out/ || exit; done \
    && rm -rf target

FROM ${RUNTIME_IMAGE}
# The CA bundle serves webhooks and an operator's own certificate. Vendors' OpenCL drivers need the loader.
RUN apt-get update -qq \
    && apt-get install -qq --no-install-recommends ca-certificates ocl-icd-libopencl1 \
    && rm -rf /var/lib/apt/lists/*
# A new volume takes its owner and mode from the folder that it covers.
RUN groupadd --gid 7470 gpuinv \
    && useradd --uid 7470 --gid 7470 --home-dir /var/lib/gpuinv --shell /usr/sbin/nologin gpuinv \
    && install -d -o gpuinv -g gpuinv -m 700 /var/lib/gpuinv /secrets/admin /secrets/join \
    && install -d -o gpuinv -g gpuinv -m 755 /secrets/database
COPY --from=build /out/ /usr/local/bin/
ENV GPUINV_DATA_DIR=/var/lib/gpuinv GPUINV_STATE_DIR=/var/lib/gpuinv
USER 7470:7470
EXPOSE 7470
CMD ["gpuinv-server"]
