//! The Node or Service that is to be explained.

use crate::cli::{configs::Name, flags::object_name};

const FORMS: &str = "expected node/NAME or service/NAMESPACE/NAME, and then at most a cluster";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Node(String),
    Service(Name),
}

impl Subject {
    /// Reads `KIND/NAME [CLUSTER]` or `KIND NAME [CLUSTER]`, with the kinds spelled as kubectl takes them.
    pub fn parse(words: &[String]) -> Result<(Self, Option<Name>), String> {
        let mut words = words.iter().map(String::as_str);
        let first = words.next().ok_or(FORMS)?;
        let (kind, name) = first.split_once('/').or_else(|| Some((first, words.next()?))).ok_or(FORMS)?;
        let subject = match kind.trim().to_ascii_lowercase().as_str() {
            "node" | "nodes" | "no" => Self::Node(object_name(name)?),
            "service" | "services" | "svc" => Self::Service(name.parse()?),
            _ => return Err(format!("{kind:?} cannot be explained; {FORMS}")),
        };
        let cluster = words.next().map(str::parse).transpose()?;
        words.next().map_or(Ok((subject, cluster)), |_| Err(FORMS.to_owned()))
    }

    /// Whether `object`, written as in a status, is meant. A Service without a namespace may be in any.
    pub fn matches(&self, object: &str) -> bool {
        match (self, object.split('/').collect::<Vec<_>>().as_slice()) {
            (Self::Node(wanted), ["Node", name]) => wanted == name,
            (Self::Service(wanted), ["Service", namespace, name]) => {
                wanted.name == *name && wanted.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
            }
            (Self::Service(wanted), ["Service", name]) => wanted.name == *name && wanted.namespace.is_none(),
            _ => false,
        }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Node(name) => write!(f, "Node/{name}"),
            Self::Service(name) => write!(f, "Service/{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<String, String> {
        let (subject, cluster) = Subject::parse(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())?;
        Ok(cluster.map_or_else(|| subject.to_string(), |cluster| format!("{subject} in {cluster}")))
    }

    #[test]
    fn takes_the_forms_that_people_type() {
        for (line, meant) in [
            ("node/w1", "Node/w1"),
            ("Nodes/W1.example Prod", "Node/w1.example in prod"),
            ("no w1 team/prod", "Node/w1 in team/prod"),
            ("SVC/Shop/Web", "Service/shop/web"),
            ("services shop/web prod", "Service/shop/web in prod"),
            ("service/web", "Service/web"),
        ] {
            assert_eq!(parse(line).as_deref(), Ok(meant), "{line}");
        }
        for line in ["w1", "pod/a", "node/", "node/a/b", "svc/a/b/c", "svc//a", "node/a b c", "node/a ../x"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
