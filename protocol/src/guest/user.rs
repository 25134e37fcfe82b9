//! Who a process runs as, and how Docker's `user[:group]` resolves to that.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    /// All its groups, `gid` first.
    pub groups: Vec<u32>,
    pub home: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not in the image's {file}")]
pub struct UnknownUser {
    name: String,
    file: &'static str,
}

impl User {
    /// Each half of `spec` is a name or a number. `passwd` and `group` are those files' text.
    pub fn resolve(spec: &str, passwd: &str, group: &str) -> Result<Self, UnknownUser> {
        let unknown = |name: &str, file| UnknownUser { name: name.to_owned(), file };
        let (user, named_group) = spec.split_once(':').unwrap_or((spec, ""));

        let number = if matches!(user, "" | "root") { Some(0) } else { user.parse().ok() };
        let account = entries(passwd).find(|it| number.map_or(it.name == user, |uid| it.id == uid));
        let uid = number.or(account.as_ref().map(|it| it.id));
        let uid = uid.ok_or_else(|| unknown(user, "/etc/passwd"))?;
        let field = |index: usize| account.as_ref().and_then(|it| it.rest.get(index).copied());

        let groups = if named_group.is_empty() {
            let gid = field(0).and_then(|gid| gid.parse().ok()).unwrap_or(0);
            let name = account.as_ref().map(|it| it.name);
            let lists_us = |members: &&str| members.split(',').any(|member| Some(member) == name);
            let others = entries(group).filter(|it| it.id != gid && it.rest.iter().any(lists_us));
            std::iter::once(gid).chain(others.map(|it| it.id)).collect()
        } else {
            let by_name = || entries(group).find(|it| it.name == named_group).map(|it| it.id);
            let gid = named_group.parse().ok().or_else(by_name);
            vec![gid.ok_or_else(|| unknown(named_group, "/etc/group"))?]
        };
        Ok(Self { uid, gid: groups[0], groups, home: field(2).unwrap_or("/").to_owned() })
    }
}

/// A line of either file: `name:password:id:rest...`.
struct Entry<'a> {
    name: &'a str,
    id: u32,
    rest: Vec<&'a str>,
}

fn entries(file: &str) -> impl Iterator<Item = Entry<'_>> {
    file.lines().filter_map(|line| {
        let mut fields = line.split(':');
        let (name, id) = (fields.next()?, fields.nth(1)?.parse().ok()?);
        Some(Entry { name, id, rest: fields.collect() })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(spec: &str) -> Result<(u32, Vec<u32>, String), String> {
        let passwd = "root:x:0:0:root:/root:/bin/sh\nbroken\napp:x:1000:100::/home/app:/bin/sh\n";
        let group = "root:x:0:\nusers:x:100:app\naudio:x:29:other,app\nvideo:x:44:application\n";
        let user = User::resolve(spec, passwd, group).map_err(|error| error.to_string())?;
        Ok((user.uid, user.groups, user.home))
    }

    #[test]
    fn a_name_and_its_number_give_the_same_groups_and_home() {
        assert_eq!(resolve("app"), Ok((1000, vec![100, 29], "/home/app".into())));
        assert_eq!(resolve("1000"), resolve("app"));
    }

    #[test]
    fn a_named_group_replaces_all_others() {
        assert_eq!(resolve("app:video"), Ok((1000, vec![44], "/home/app".into())));
    }

    #[test]
    fn a_number_needs_no_entry_but_a_name_does() {
        assert_eq!(resolve("7"), Ok((7, vec![0], "/".into())));
        assert_eq!(resolve("7:8"), Ok((7, vec![8], "/".into())));
        assert_eq!(resolve("web").unwrap_err(), "\"web\" is not in the image's /etc/passwd");
        assert_eq!(resolve("app:web").unwrap_err(), "\"web\" is not in the image's /etc/group");
    }
}
