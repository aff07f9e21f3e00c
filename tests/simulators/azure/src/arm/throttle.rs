//! Request budgets.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::error::{ArmError, Result};
use crate::id::{Kind, key, prefix, root, segments};
use crate::message::Call;
use crate::settings::{Budget, Settings};

/// The tokens left in each bucket, and when that was so.
#[derive(Default)]
pub(crate) struct Buckets(BTreeMap<String, (f64, Instant)>);

impl Buckets {
    pub fn charge(
        &mut self,
        settings: &Settings,
        who: &str,
        call: &Call,
        headers: &mut Vec<(String, String)>,
    ) -> Result {
        let subscription = key(&prefix(&call.path, 2));
        let (class, budget) = match call.method.as_str() {
            "GET" => ("reads", settings.read_budget),
            "DELETE" => ("deletes", settings.write_budget),
            _ => ("writes", settings.write_budget),
        };
        if let Some(budget) = budget {
            // The subscription as a whole gets fifteen principals' worth.
            let global =
                Budget { size: budget.size.saturating_mul(15), refill_per_second: budget.refill_per_second * 15.0 };
            for (infix, owner, budget) in [("", who, budget), ("global-", "", global)] {
                let left =
                    self.take(format!("{subscription} {owner} {class}"), budget, "SubscriptionRequestsThrottled");
                let header = format!("x-ms-ratelimit-remaining-subscription-{infix}{class}");
                headers.push((header, left.as_ref().unwrap_or(&0).to_string()));
                left?;
            }
        }
        if settings.provider_budgets
            && let Some((policy, owner, size, per_minute)) = provider_policy(call, subscription)
        {
            let budget = Budget { size, refill_per_second: per_minute / 60.0 };
            let left = self.take(format!("{owner} {policy}"), budget, "TooManyRequests");
            headers.push((
                "x-ms-ratelimit-remaining-resource".into(),
                format!("{policy};{}", left.as_ref().unwrap_or(&0)),
            ));
            left?;
        }
        Ok(())
    }

    fn take(&mut self, bucket: String, budget: Budget, code: &str) -> Result<u32> {
        let (now, size) = (Instant::now(), f64::from(budget.size));
        let (tokens, at) = self.0.entry(bucket).or_insert((size, now));
        *tokens = size.min(*tokens + (now - *at).as_secs_f64() * budget.refill_per_second);
        *at = now;
        if *tokens < 1.0 {
            let wait = ((1.0 - *tokens) / budget.refill_per_second).ceil().min(3600.0) as u64;
            return Err(ArmError::new(429, code, format!("Too many requests; wait {wait} s.")).with_retry_after(wait));
        }
        *tokens -= 1.0;
        Ok(*tokens as u32)
    }
}

/// The policy's name, what it is counted for, the bucket's size and its refill per minute.
fn provider_policy(call: &Call, subscription: String) -> Option<(&'static str, String, u32, f64)> {
    let (is_read, is_list) = (call.method == "GET", segments(&call.path).len() % 2 == 1);
    let is_list = is_list && !key(&call.path).ends_with("/instanceview");
    Some(match call.kind {
        Kind::Subscription | Kind::ResourceGroup | Kind::Provider | Kind::Operation => return None,
        Kind::Vm if is_list => ("Microsoft.Compute/HighCostGet", subscription, 900, 300.0),
        kind if kind.is_compute() && is_list => ("Microsoft.Compute/HighCostGetVMScaleSet", subscription, 1080, 360.0),
        kind if kind.is_compute() && is_read => ("Microsoft.Compute/LowCostGet", root(&call.path), 36, 12.0),
        kind if kind.is_compute() => ("Microsoft.Compute/UpdateVM", root(&call.path), 12, 4.0),
        _ if is_read => ("Microsoft.Network/Reads", subscription, 10_000, 2000.0),
        _ => ("Microsoft.Network/Writes", subscription, 1000, 200.0),
    })
}
