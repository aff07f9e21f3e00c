//! A cluster's Azure workload identity: tokens of a ServiceAccount beside its config.

use async_trait::async_trait;
use cloudseed_azure::WorkloadIdentity;
use cloudseed_cluster::Fault;
use cloudseed_core::provider::{CloudError, ErrorClass};
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::Api;
use secrecy::SecretString;

use super::Seed;

/// Fixed, so that a config cannot ask for another account's token, such as the operator's own.
const SERVICE_ACCOUNT: &str = "azure-workload-identity";
/// Makes the token useless against the seed itself.
const AUDIENCE: &str = "api://AzureADTokenExchange";
/// The least that Kubernetes allows. Each token is used once, at once.
const LIFETIME_SECONDS: i64 = 600;

pub struct AzureIdentity {
    pub(super) seed: Seed,
    pub(super) namespace: String,
}

#[async_trait]
impl WorkloadIdentity for AzureIdentity {
    fn subject(&self) -> String {
        format!("system:serviceaccount:{}:{SERVICE_ACCOUNT}", self.namespace)
    }

    async fn assertion(&self) -> Result<SecretString, CloudError> {
        let Self { seed, namespace } = self;
        let spec = TokenRequestSpec {
            audiences: vec![AUDIENCE.to_owned()],
            expiration_seconds: Some(LIFETIME_SECONDS),
            bound_object_ref: None,
        };
        let (request, parameters) = (TokenRequest { spec, ..TokenRequest::default() }, Default::default());
        let accounts = Api::<ServiceAccount>::namespaced(seed.client.clone(), namespace);
        let answer = seed.request(accounts.create_token_request(SERVICE_ACCOUNT, &parameters, &request)).await;
        answer.map(|answer| answer.status.map(|status| status.token).unwrap_or_default().into()).map_err(|error| {
            let class = match error.fault {
                Fault::NotFound | Fault::Forbidden => ErrorClass::Unauthorized,
                _ => ErrorClass::Unavailable,
            };
            let need = format!("the ServiceAccount {namespace}/{SERVICE_ACCOUNT}, and the right to create its tokens");
            CloudError::new(class, format!("workload identity needs {need}: {}", error.message))
        })
    }
}
