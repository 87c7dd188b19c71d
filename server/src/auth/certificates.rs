//! The store's certificate authority, and the certificate that a server shows.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use clap::Args;
use gpuinv_proto::{PINNED_NAME, SERVER_NAME, Sha256, sha256};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::store::Authority;

#[derive(Args, Clone)]
pub(crate) struct TlsOptions {
    /// Another name or address for the server's certificate; use commas for more
    #[arg(long = "san", env = "GPUINV_SAN", value_name = "NAME", value_delimiter = ',')]
    pub names: Vec<String>,
    /// Show this certificate chain (PEM), in place of one from the store's own authority
    #[arg(long, env = "GPUINV_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key (PEM)
    #[arg(long, env = "GPUINV_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// No certificate here expires: tokens pin the authority, and a node's clock may be far off. Stored
/// authorities issue under this name, so it must not change.
fn authority_parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, "gpuinv authority");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

impl Authority {
    pub(crate) fn generate() -> anyhow::Result<Self> {
        let key = KeyPair::generate()?;
        Ok(Self {
            certificate: authority_parameters().self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    fn der(&self) -> anyhow::Result<CertificateDer<'static>> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes())
            .context("the store's authority is damaged")
    }

    fn issue(&self, names: Vec<String>) -> anyhow::Result<Identity> {
        let issuer = Issuer::new(authority_parameters(), KeyPair::from_pem(&self.key)?);
        let mut parameters =
            CertificateParams::new(names).context("--san takes host names and addresses")?;
        parameters.distinguished_name.push(DnType::CommonName, SERVER_NAME);
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![parameters.signed_by(&key, &issuer)?.der().clone(), self.der()?];
        Ok((chain, PrivateKeyDer::Pkcs8(key.serialize_der().into())))
    }
}

/// A token from before an operator's certificate was given still pins the store's own authority.
#[derive(Debug)]
struct Certificates {
    own: Arc<CertifiedKey>,
    operators: Option<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let operators =
            self.operators.as_ref().filter(|_| hello.server_name() != Some(PINNED_NAME));
        Some(Arc::clone(operators.unwrap_or(&self.own)))
    }
}

impl TlsOptions {
    /// The fingerprint that tokens carry. With an operator's certificate, clients trust their system's authorities instead.
    pub(crate) fn fingerprint(&self, authority: &Authority) -> anyhow::Result<Option<Sha256>> {
        Ok(Some(sha256(&authority.der()?)).filter(|_| self.tls_cert.is_none()))
    }

    pub(crate) fn config(
        &self,
        authority: &Authority,
        address: SocketAddr,
    ) -> anyhow::Result<Arc<ServerConfig>> {
        let operators = match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((chain, key)) => {
                let unreadable =
                    |flag, path: &PathBuf| format!("cannot read {flag} {} as PEM", path.display());
                let read: Result<Vec<_>, _> =
                    CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
                let read = read.with_context(|| unreadable("--tls-cert", chain))?;
                ensure!(!read.is_empty(), "--tls-cert {} holds no certificate", chain.display());
                Some((
                    read,
                    PrivateKeyDer::from_pem_file(key)
                        .with_context(|| unreadable("--tls-key", key))?,
                ))
            }
            None => None,
        };
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let certified =
            |(chain, key): Identity| CertifiedKey::from_der(chain, key, &provider).map(Arc::new);
        let certificates = Certificates {
            own: certified(authority.issue(self.all_names(address))?)?,
            operators: operators
                .map(certified)
                .transpose()
                .context("--tls-key does not fit --tls-cert")?,
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(certificates));
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config.into())
    }

    fn all_names(&self, address: SocketAddr) -> Vec<String> {
        let full_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let bound = Some(address.ip()).filter(|ip| !ip.is_unspecified()).map(|ip| ip.to_string());
        let own = [full_name, gpuinv_program::hostname()]
            .into_iter()
            .filter(|name| name.is_ascii() && !name.is_empty());
        let usual = [SERVER_NAME, "localhost", "127.0.0.1", "::1"].map(str::to_owned);
        usual
            .into_iter()
            .chain(own)
            .chain(bound)
            .chain(self.names.iter().map(|name| name.trim().to_owned()))
            .collect()
    }
}
