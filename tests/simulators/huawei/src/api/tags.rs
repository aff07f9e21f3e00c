//! Tags of balancers, listeners and EIPs.

use serde_json::{Value, json};

use super::{ApiError, Call, NO_CONTENT, Reply, Result, error::ensure, input::Input};
use crate::{Cloud, Tags};

const MAX_TAGS: usize = 20;

pub(super) fn route(cloud: &mut Cloud, call: &Call, collection: &str, id: &str, path: &[&str]) -> Reply {
    let of_eip = collection == "publicips";
    if of_eip {
        super::eip::find(cloud, id)?;
    }
    let tags = match collection {
        "publicips" => cloud.eips.get_mut(id).map(|eip| &mut eip.tags),
        "listeners" => cloud.listeners.get_mut(id).map(|listener| &mut listener.tags),
        _ => cloud.balancers.get_mut(id).map(|balancer| &mut balancer.tags),
    };
    let tags = tags.ok_or_else(|| ApiError::not_found("Resource", id))?;
    match (call.method, path) {
        ("GET", []) => return Ok((200, json!({"tags": render(tags)}))),
        ("POST", []) => {
            Input::new(call.body, &["tag!"])?;
            add(tags, std::slice::from_ref(&call.body["tag"]), of_eip)?;
        }
        ("POST", ["action"]) => {
            let input = Input::new(call.body, &["action! tags!"])?;
            if input.choice("action", "create delete")? == Some("create") {
                add(tags, input.list("tags")?, of_eip)?;
            } else {
                let keys = input.list("tags")?.iter().map(|tag| Input::new(tag, &["key! value"])?.required_id("key"));
                let keys = keys.collect::<Result<Vec<_>>>()?;
                tags.retain(|key, _| !keys.contains(&key.as_str()));
            }
        }
        ("DELETE", [key]) => {
            let code = if of_eip { "VPC.0504" } else { "ELB.8904" };
            tags.remove(*key).ok_or_else(|| ApiError::new(404, code, format!("Tag {key} could not be found")))?;
        }
        _ => return Err(ApiError::unknown_route()),
    }
    NO_CONTENT
}

/// The `tags` of an ELB resource that is being created.
pub(super) fn parse(input: Input) -> Result<Tags> {
    let mut tags = Tags::new();
    add(&mut tags, input.list("tags")?, false)?;
    Ok(tags)
}

fn add(tags: &mut Tags, list: &[Value], of_eip: bool) -> Result<()> {
    let mut added = Tags::new();
    for tag in list {
        let tag = Input::new(tag, &["key! value!"])?;
        let key = tag.text("key", 36)?.unwrap_or_default();
        let value = tag.text("value", if of_eip { 43 } else { 255 })?.unwrap_or_default();
        let valid = |text: &str, punctuation: &str| {
            text.chars().all(|c| match of_eip {
                true => c.is_alphanumeric() || punctuation.contains(c),
                false => !c.is_control() && !r"=*<>\,|/".contains(c),
            })
        };
        ensure(!key.is_empty() && valid(key, "_-") && valid(value, "_-."), format_args!("the tag '{key}' is invalid"))?;
        ensure(added.insert(key.into(), value.into()).is_none(), format_args!("the tag '{key}' is repeated"))?;
    }
    let new = added.keys().filter(|key| !tags.contains_key(*key)).count();
    ensure(tags.len() + new <= MAX_TAGS, format_args!("a resource has at most {MAX_TAGS} tags"))?;
    tags.extend(added);
    Ok(())
}

pub(super) fn render(tags: &Tags) -> Value {
    tags.iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}

/// The form of ELB v2 and of EIPs.
pub(super) fn render_as_text(tags: &Tags) -> Value {
    tags.iter().map(|(key, value)| format!("{key}={value}")).collect()
}
