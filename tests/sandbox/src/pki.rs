use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};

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
