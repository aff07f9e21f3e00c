//! Small rules about text that several layers share.

use sha2::{Digest, Sha256};

/// A boolean as Go reads it, which is how every stock CCM reads labels and most annotations.
pub fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// Foreign text made fit for a status or a terminal: one line of at most `limit` characters, plus an ellipsis. An
/// invisible one counts as long as its escape, which is how a message quotes it.
pub fn clip(text: &str, limit: usize) -> String {
    let characters = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let (mut clipped, mut used) = (String::new(), 0);
    for character in characters {
        used += if character.is_ascii() { 1 } else { character.escape_debug().len() };
        if used > limit {
            clipped.push('…');
            break;
        }
        clipped.push(character);
    }
    clipped
}

/// The first few items, joined for a message, and how many were left out.
pub fn some_of<T: ToString>(items: impl IntoIterator<Item = T>, limit: usize) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(limit).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// One or more Nodes as the subject of a verb in the singular.
pub fn each_node<T: std::fmt::Display>(names: &[T], limit: usize) -> String {
    match names {
        [only] => format!("Node {only}"),
        _ => format!("each of the Nodes {}", some_of(names, limit)),
    }
}

/// An error with all its causes, on one line.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// SHA-256 over a list of parts, in hex. Digests are stored in statuses, so this must never change.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hex::encode(hasher.finalize())
}

/// The first 64 bits of [`digest`]: enough to tell things apart, short enough to type.
pub fn short_digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    digest(parts).chars().take(16).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clip_counts_characters_and_drops_control_codes() {
        assert_eq!(clip(" a\u{1b}[31m\nb ", 20), "a [31m b");
        assert_eq!(clip("äöü", 2), "äö…");
        assert_eq!(clip("äö", 2), "äö");
        assert_eq!(format!("{:?}", clip("a\u{a0}\u{a0}b", 10)), r#""a\u{a0}…""#);
    }

    #[test]
    fn some_of_counts_the_rest() {
        assert_eq!(some_of(1..=5, 2), "1, 2 and 3 more");
        assert_eq!(some_of(1..=2, 2), "1, 2");
        assert_eq!(some_of(0..0, 2), "none");
    }

    #[test]
    fn any_number_of_nodes_takes_a_singular_verb() {
        assert_eq!(each_node(&["a"], 2), "Node a");
        assert_eq!(each_node(&["a", "b", "c"], 2), "each of the Nodes a, b and 1 more");
    }

    #[test]
    fn the_stored_digest_is_frozen_and_keeps_parts_apart() {
        assert_eq!(short_digest(["a", "b"]), "3c9d591045bc8876");
        assert_ne!(digest(["ab", "c"]), digest(["a", "bc"]));
    }
}
