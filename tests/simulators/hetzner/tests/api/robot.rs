//! Robot: its servers, limits and lock-out.

use hetzner_simulator::RobotAccount;
use serde_json::json;

use crate::{Answer, Fixture};

async fn get_with(api: &Fixture, user: &str, password: &str, path: &str) -> Answer {
    let url = format!("{}{path}", api.simulator.robot_endpoint());
    Answer::to(api.client.get(url).basic_auth(user, Some(password))).await
}

async fn get(api: &Fixture, account: &RobotAccount, path: &str) -> Answer {
    get_with(api, &account.user(), &account.password(), path).await
}

#[tokio::test]
async fn an_account_shows_its_own_servers_within_hourly_limits() {
    let api = Fixture::new().await;
    let account = api.project.robot();
    get(&api, &account, "/server").await.refused(404, "SERVER_NOT_FOUND");
    let number = account.add_server("w1").number;
    let (server, reset) = (format!("/server/{number}"), format!("/reset/{number}"));
    get(&api, &api.simulator.project().robot(), &server).await.refused(404, "SERVER_NOT_FOUND");

    account.set_remaining(2, 1);
    account.power_off(number);
    assert_eq!(get(&api, &account, "/server").await.ok()[0]["server"]["server_name"], "w1");
    assert_eq!(get(&api, &account, &server).await.ok()["server"]["dc"], "FSN1-DC14");
    get(&api, &account, "/server").await.refused(403, "RATE_LIMIT_EXCEEDED");
    assert_eq!(get(&api, &account, &reset).await.ok()["reset"]["operating_status"], "shut off");
    let error = get(&api, &account, &reset).await.body["error"].take();
    assert_eq!((&error["max_request"], &error["interval"]), (&json!(500), &json!(3600)));
    assert_eq!((account.calls().len(), api.project.calls().len()), (6, 0));
}

#[tokio::test]
async fn three_failed_logins_lock_everyone_out() {
    let api = Fixture::new().await;
    let account = api.project.robot();
    account.add_server("w1");
    for user in ["nobody", &account.user(), "nobody"] {
        get(&api, &account, "/server").await.ok();
        get_with(&api, user, "wrong", "/server").await.refused(401, "UNAUTHORIZED");
    }
    assert_eq!((api.simulator.failed_robot_logins(), api.simulator.robot_locked_out()), (3, true));
    assert_eq!(get(&api, &account, "/server").await.status, 403);
    api.simulator.end_robot_lock_out();
    get(&api, &account, "/server").await.ok();
}
