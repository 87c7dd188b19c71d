# Stands in for the official Rust image: a C compiler, and the toolchain that make_images sends.
ARG BASE
FROM ${BASE}
RUN apt-get update -qq && apt-get install -qq --no-install-recommends gcc libc6-dev
ENV CARGO_HOME=/usr/local/cargo CARGO_HTTP_CAINFO=/usr/local/ca-bundle.crt
COPY . /usr/local/
