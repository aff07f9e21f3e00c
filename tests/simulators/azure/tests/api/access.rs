use azure_simulator::{Budget, Cloud, Kind, Role, Select};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;

use crate::{Azure, public_ip};

#[tokio::test]
async fn tokens_are_bound_to_a_secret_a_cloud_and_a_lifetime() {
    let mut azure = Azure::start().await;
    let (principal, group) = (azure.env.principal.clone(), azure.env.group_id());
    azure.log_in(&principal, &Cloud::UsGovernment.scope()).await;
    assert_eq!(azure.get(&group).await.refusal(), (401, "InvalidAuthenticationTokenAudience"));
    azure.log_in(&principal, "https://management.core.windows.net//.default").await;
    assert_eq!(azure.get(&group).await.status, 200);
    let foreign = azure.simulator.environment().group_id();
    assert_eq!(azure.get(&foreign).await.refusal(), (401, "InvalidAuthenticationTokenTenant"));
    azure.env.expire_tokens(&principal);
    assert_eq!(azure.get(&group).await.refusal(), (401, "ExpiredAuthenticationToken"));

    let rotated = azure.env.add_secret(&principal);
    azure.env.revoke_secret(&principal);
    let fields = [("client_secret", principal.secret.as_str()), ("scope", &Cloud::Public.scope())];
    assert_eq!(azure.ask_token(&principal.client_id, &fields).await.body["error_codes"][0], 7000215);
    azure.log_in(&rotated, &Cloud::Public.scope()).await;
    azure.env.revoke_tokens(&principal);
    assert_eq!(azure.get(&group).await.refusal(), (401, "InvalidAuthenticationToken"));
    assert!(!format!("{:?}", azure.env.requests(Select::any())).contains("secret"));
}

#[tokio::test]
async fn an_assertion_must_match_a_federated_credential() {
    let azure = Azure::start().await;
    azure.env.add_federated_credential(&azure.env.principal, "one", "exchange");
    let later = jiff::Timestamp::now().as_second() + 3600;
    for (subject, audience, expiry, status) in [
        ("one", "exchange", later, 200),
        ("two", "exchange", later, 401),
        ("one", "x", later, 401),
        ("one", "exchange", 1, 401),
    ] {
        let claims = URL_SAFE_NO_PAD.encode(json!({"sub": subject, "aud": [audience], "exp": expiry}).to_string());
        let fields = [
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
            ("client_assertion", &format!("e30.{claims}.c2ln")),
            ("scope", &Cloud::Public.scope()),
        ];
        assert_eq!(azure.ask_token(&azure.env.principal.client_id, &fields).await.status, status);
    }
}

#[tokio::test]
async fn roles_decide_before_existence() {
    let azure = Azure::start().await;
    let (env, id) = (&azure.env, azure.env.id(Kind::PublicIp, "ip"));
    env.set_role(&env.principal, Role::None);
    assert_eq!(azure.get(&id).await.refusal(), (403, "AuthorizationFailed"));
    env.set_role(&env.principal, Role::Reader);
    assert_eq!(azure.get(&id).await.refusal(), (404, "ResourceNotFound"));
    assert_eq!(azure.put(&id, &public_ip()).await.refusal(), (403, "AuthorizationFailed"));
    let (id, balancer) = azure.balancer("lb");
    env.set_role_at(&env.principal, &id, Role::Contributor);
    assert_eq!(azure.put(&id, &balancer).await.refusal(), (403, "LinkedAuthorizationFailed"));
}

#[tokio::test]
async fn each_principal_has_its_own_read_and_write_budgets() {
    let mut azure = Azure::start().await;
    azure.simulator.configure(|settings| settings.read_budget = Some(Budget { size: 2, refill_per_second: 0.001 }));
    let group = azure.env.group_id();
    for left in ["1", "0"] {
        assert_eq!(azure.get(&group).await.header("x-ms-ratelimit-remaining-subscription-reads"), left);
    }
    let throttled = azure.get(&group).await;
    assert_eq!(throttled.refusal(), (429, "SubscriptionRequestsThrottled"));
    assert!(throttled.header("retry-after").parse::<u32>().unwrap() > 1);
    assert_eq!(azure.put(&azure.env.id(Kind::PublicIp, "ip"), &public_ip()).await.status, 201);
    azure.log_in(&azure.env.add_principal(Role::Reader), &Cloud::Public.scope()).await;
    assert_eq!(azure.get(&group).await.status, 200);
}
