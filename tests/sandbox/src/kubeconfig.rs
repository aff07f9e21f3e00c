//! Who can talk to a sandbox API server, and with what.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::pki::{Credential, Pki};

/// The user that `deploy/user-cluster-rbac.yaml` binds.
pub const OPERATOR_USER: &str = "system:cloud-controller-manager";
pub(crate) const SEED_OPERATOR_USER: &str = "cloudseed";

#[derive(Clone, Debug)]
pub enum Identity {
    /// May do anything, and is left out of the audit log.
    Admin,
    /// [`OPERATOR_USER`] by client certificate, with exactly the rights of `deploy/user-cluster-rbac.yaml`.
    Operator,
    /// The same user by token.
    OperatorToken,
    /// May do anything, and is in the audit log: the operator in its seed.
    SeedOperator,
    /// A token that gets 401.
    Refused,
    /// A known user with no binding, who gets 403.
    NoRights,
    /// Any token, such as a ServiceAccount's.
    Token(String),
}

pub(crate) enum Proof {
    Token(String),
    Certificate(Box<Credential>),
}

/// One server's authority and tokens, which no other server accepts.
pub(crate) struct Access {
    pub pki: Pki,
    secret: String,
}

impl Access {
    pub fn new() -> Self {
        Self { pki: Pki::new(), secret: std::iter::repeat_with(fastrand::alphanumeric).take(24).collect() }
    }

    fn token(&self, user: &str) -> String {
        format!("{}-{}", user.replace(':', "-"), self.secret)
    }

    /// The content of `--token-auth-file`.
    pub fn token_file(&self) -> String {
        let masters = ",system:masters";
        [("admin", masters), (SEED_OPERATOR_USER, masters), (OPERATOR_USER, ""), ("nobody", "")]
            .map(|(user, groups)| format!("{},{user},{user}{groups}\n", self.token(user)))
            .concat()
    }

    pub fn proof(&self, identity: Identity) -> Proof {
        Proof::Token(match identity {
            Identity::Operator => return Proof::Certificate(Box::new(self.pki.client(OPERATOR_USER))),
            Identity::Admin => self.token("admin"),
            Identity::OperatorToken => self.token(OPERATOR_USER),
            Identity::SeedOperator => self.token(SEED_OPERATOR_USER),
            Identity::Refused => self.token("unknown"),
            Identity::NoRights => self.token("nobody"),
            Identity::Token(token) => token,
        })
    }

    pub fn kubeconfig(&self, identity: Identity, server: &str) -> String {
        let authority = STANDARD.encode(self.pki.ca_pem());
        let user = match self.proof(identity) {
            Proof::Token(token) => format!("token: {}", serde_json::Value::from(token)),
            Proof::Certificate(credential) => format!(
                "client-certificate-data: {}\n    client-key-data: {}",
                STANDARD.encode(credential.certificate.pem()),
                STANDARD.encode(credential.key.serialize_pem()),
            ),
        };
        format!(
            "\
apiVersion: v1
kind: Config
clusters:
- name: sandbox
  cluster:
    server: {server}
    certificate-authority-data: {authority}
users:
- name: sandbox
  user:
    {user}
contexts:
- name: sandbox
  context:
    cluster: sandbox
    user: sandbox
current-context: sandbox
"
        )
    }
}
