use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, crypto};

/// One cluster's certificate authority. Keys are ECDSA P-256, which is far cheaper than RSA.
pub(crate) struct Pki {
    authority: CertifiedIssuer<'static, KeyPair>,
}

pub(crate) struct Credential {
    pub certificate: Certificate,
    pub key: KeyPair,
}

impl Pki {
    pub fn new() -> Self {
        let mut params = subject("sandbox-ca", &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Self { authority: CertifiedIssuer::self_signed(params, new_key()).expect("sign the CA") }
    }

    pub fn ca_pem(&self) -> String {
        self.authority.pem()
    }

    pub fn serving(&self) -> Credential {
        self.sign(subject("kube-apiserver", &["127.0.0.1", "localhost"]), ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// The server's side of TLS, with a new certificate and these application protocols.
    pub fn acceptor(&self, protocols: &[&str]) -> TlsAcceptor {
        let serving = self.serving();
        let key = PrivateKeyDer::Pkcs8(serving.key.serialize_der().into());
        let mut config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|tls| tls.with_no_client_auth().with_single_cert(vec![serving.certificate.der().clone()], key))
            .expect("configure TLS");
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
        TlsAcceptor::from(Arc::new(config))
    }

    pub fn client(&self, user: &str) -> Credential {
        self.sign(subject(user, &[]), ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn sign(&self, mut params: CertificateParams, usage: ExtendedKeyUsagePurpose) -> Credential {
        params.extended_key_usages = vec![usage];
        let key = new_key();
        Credential { certificate: params.signed_by(&key, &self.authority).expect("sign a certificate"), key }
    }
}

pub(crate) fn new_key() -> KeyPair {
    KeyPair::generate().expect("generate a key")
}

fn subject(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<String> = hosts.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(hosts).expect("name the hosts");
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}
