//! The names that the Framework gives to what it deploys. Scripts depend on them.

use hearth_protocol::ImageName;
use sha2::{Digest, Sha256};

const LONGEST_IMAGE_NAME: usize = 64;
const LONGEST_LOGICAL_ID: usize = 255;
const HASH_DIGITS: usize = 7;

/// Of `parts` joined by dashes.
pub(crate) fn resource_name(parts: &[&str]) -> ImageName {
    let mut name = parts.join("-");
    name.retain(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    if !name.starts_with(|it: char| it.is_ascii_alphanumeric()) {
        name.insert(0, 's');
    }
    shorten(name, LONGEST_IMAGE_NAME, "-").parse().expect("only what a name may have is left")
}

/// In CloudFormation's template, and so in `Ref` and in outputs.
pub(crate) fn logical_id(sandbox: &str, suffix: &str) -> String {
    let mut id = sandbox.replace('-', "Dash").replace('_', "Underscore");
    id.retain(|it| it.is_ascii_alphanumeric());
    match id.starts_with(|it: char| it.is_ascii_alphabetic()) {
        true => id[..1].make_ascii_uppercase(),
        false => id.insert(0, 'S'),
    }
    shorten(id, LONGEST_LOGICAL_ID - suffix.len(), "") + suffix
}

fn shorten(name: String, longest: usize, separator: &str) -> String {
    if name.len() <= longest {
        return name;
    }
    let (kept, hash) =
        (longest - separator.len() - HASH_DIGITS, hex::encode(Sha256::digest(&name)));
    format!("{}{separator}{}", &name[..kept], &hash[..HASH_DIGITS])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_the_frameworks() {
        let name = |parts: [&str; 3]| resource_name(&parts).to_string();
        assert_eq!(name(["my.svc", "echo", "dev"]), "mysvc-echo-dev");
        assert_eq!(name(["_svc", "a", "dev"]), "s_svc-a-dev");
        assert_eq!(name([&"a".repeat(60), "worker", "prod"]), "a".repeat(56) + "-67903bc");
        assert_eq!(logical_id("my-box_1", "Image"), "MyDashboxUnderscore1Image");
        assert_eq!(logical_id("9x", "Image"), "S9xImage");
    }
}
