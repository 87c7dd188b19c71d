# Stands in for the official PostgreSQL image, with Debian's package.
ARG BASE
FROM ${BASE}
ENV LANG=C.UTF-8 PGDATA=/var/lib/postgresql/data PATH=/usr/local/postgresql:$PATH
RUN groupadd --gid 999 postgres \
    && useradd --system --uid 999 --gid 999 --home-dir /var/lib/postgresql postgres \
    && mkdir -p /etc/postgresql-common/createcluster.d \
    && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/none.conf \
    && apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends postgresql \
    && ln -s /usr/lib/postgresql/*/bin /usr/local/postgresql \
    && install -d -o postgres -g postgres -m 700 "$PGDATA"
COPY postgres_entrypoint /usr/local/bin/
STOPSIGNAL SIGINT
ENTRYPOINT ["postgres_entrypoint"]
CMD ["postgres"]
