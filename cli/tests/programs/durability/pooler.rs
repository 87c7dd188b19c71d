//! PostgreSQL behind PgBouncer, and behind a certificate of the site's own.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use gpuinv_drivers::{WallClock, has_program, wait_until};
use gpuinv_test_postgres::Cluster;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::support::{Running, Site, complaint};

/// With its default settings but for these. Returns its port.
fn pgbouncer(site: &Site, cluster: &Cluster, settings: &str) -> (Running, u16) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let file = site.machine.path("pgbouncer.ini");
    let text = format!(
        "[databases]\npostgres = host=127.0.0.1 port={} user=gpuinv\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {port}\nunix_socket_dir =\nauth_type = any\n{settings}\n",
        cluster.port
    );
    fs::write(&file, text).unwrap();
    let mut command = Command::new("pgbouncer");
    if rustix::process::geteuid().is_root() {
        command.args(["--user", "nobody"]);
    }
    let running = Running::start(command.arg(file));
    wait_until("PgBouncer", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    (running, port)
}

fn cluster() -> Option<Cluster> {
    has_program("pgbouncer").then(Cluster::start)?
}

#[test]
fn session_mode_works_and_transaction_mode_is_refused_by_name() {
    let (Some(cluster), mut site) = (cluster(), Site::new()) else { return };
    let url = |port| format!("postgres://gpuinv@127.0.0.1:{port}/postgres");
    let (_pooler, port) = pgbouncer(&site, &cluster, "pool_mode = transaction");
    let refused =
        site.command("gpuinv-server").args(["--listen", "0", "--database", &url(port)]).output();
    assert!(complaint(refused.unwrap(), 2).contains("PgBouncer"));

    let ((_pooler, port), clock) = (pgbouncer(&site, &cluster, ""), WallClock::default());
    site.start_faulty_server(&url(port), &clock);
    let _agent = site.start_agent(&site.machine, "gpu1");
    site.rows_when(&["events", "--kind", "node_added"], |events| events.len() == 1);
}

#[test]
fn the_systems_authorities_are_trusted_for_the_database() {
    let (Some(cluster), site) = (cluster(), Site::new()) else { return };
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, "the site");
    let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["localhost".to_owned()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    let [roots, chain, key] =
        [("roots", authority.pem()), ("chain", certificate.pem()), ("key", key.serialize_pem())]
            .map(|(name, pem)| {
                let path = site.machine.path(name);
                fs::write(&path, pem).unwrap();
                fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
                path.display().to_string()
            });
    let settings = format!(
        "client_tls_sslmode = require\nclient_tls_cert_file = {chain}\nclient_tls_key_file = {key}"
    );
    let (_pooler, port) = pgbouncer(&site, &cluster, &settings);
    let mut server = site.command("gpuinv-server");
    let url = format!("postgres://gpuinv@localhost:{port}/postgres?sslmode=verify-full");
    server.args(["--listen", "0", "--database", &url]);
    assert!(complaint(server.output().unwrap(), 2).contains("UnknownIssuer"));
    Running::start(server.env("SSL_CERT_FILE", roots)).word_after("listening on ");
}
