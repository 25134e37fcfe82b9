//! The form of each instruction but `FROM`.

use anyhow::{Context, Result, bail, ensure};

use super::flags::Flags;
use super::lines::{Heredoc, Line, first_word, json, shell_words};
use super::{MountSpec, words};
use crate::config::Healthcheck;

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    /// Names, and their defaults.
    Arg(Vec<(String, Option<String>)>),
    Run(Run),
    /// `COPY` or `ADD`.
    Transfer(Transfer),
    Workdir(String),
    Set(Setting),
}

/// What changes an image's settings and none of its files.
#[derive(Debug, PartialEq)]
pub(crate) enum Setting {
    Env(Vec<(String, String)>),
    Labels(Vec<(String, String)>),
    User(String),
    Cmd(Command),
    Entrypoint(Command),
    Shell(Vec<String>),
    Ports(Vec<String>),
    Volumes(Vec<String>),
    StopSignal(String),
    Healthcheck(Healthcheck),
    Trigger(String),
    /// `MAINTAINER`, which is no part of what a container is started from.
    Author,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Command {
    Exec(Vec<String>),
    Shell(String),
    /// A here-document that names its own interpreter.
    Script {
        name: String,
        text: String,
    },
}

#[derive(Debug, PartialEq)]
pub(crate) struct Run {
    pub(crate) command: Command,
    pub(crate) mounts: Vec<String>,
    pub(crate) has_network: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Transfer {
    pub(crate) is_add: bool,
    pub(crate) sources: Vec<Source>,
    pub(crate) destination: String,
    pub(crate) from: Option<String>,
    pub(crate) owner: Option<String>,
    pub(crate) mode: Option<String>,
    pub(crate) excludes: Vec<String>,
    pub(crate) checksum: Option<String>,
    pub(crate) unpack: Option<bool>,
    pub(crate) link: bool,
    pub(crate) parents: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Source {
    /// Or a URL.
    Path(String),
    Text {
        name: String,
        text: String,
        expands: bool,
    },
}

impl Action {
    pub(super) fn read(line: &Line, escape: char) -> Result<Self> {
        let (keyword, (mut flags, text)) = (line.keyword(), line.arguments()?);
        let action = match &*keyword {
            "RUN" => Self::Run(run(line, &mut flags, text)?),
            "COPY" | "ADD" => Self::Transfer(transfer(line, &mut flags, text)?),
            "WORKDIR" => Self::Workdir(text.into()),
            "ARG" => Self::Arg(words::split(text, escape).into_iter().map(assignment).collect()),
            _ => Self::Set(match &*keyword {
                "ENV" => Setting::Env(pairs(text, escape)?),
                "LABEL" => Setting::Labels(pairs(text, escape)?),
                "USER" => Setting::User(text.into()),
                "CMD" => Setting::Cmd(command(text)?),
                "ENTRYPOINT" => Setting::Entrypoint(command(text)?),
                "SHELL" => Setting::Shell(
                    json(text)?.filter(|it| !it.is_empty()).context("SHELL needs a JSON array")?,
                ),
                "EXPOSE" => Setting::Ports(text.split_whitespace().map(String::from).collect()),
                "VOLUME" => Setting::Volumes(list(text)?),
                "STOPSIGNAL" => Setting::StopSignal(text.into()),
                "HEALTHCHECK" => Setting::Healthcheck(healthcheck(&mut flags, text)?),
                "ONBUILD" => {
                    let trigger = line.with_bodies(text);
                    super::parse_trigger(&trigger, escape)?;
                    Setting::Trigger(trigger)
                }
                "MAINTAINER" => Setting::Author,
                _ => bail!("{} is not an instruction", first_word(&line.text).0),
            }),
        };
        ensure!(!text.is_empty(), "{keyword} needs an argument");
        flags.refuse_the_rest().map(|()| action)
    }
}

fn command(text: &str) -> Result<Command> {
    Ok(json(text)?.map_or_else(|| Command::Shell(text.into()), Command::Exec))
}

fn list(text: &str) -> Result<Vec<String>> {
    Ok(json(text)?.unwrap_or_else(|| text.split_whitespace().map(String::from).collect()))
}

fn assignment(word: &str) -> (String, Option<String>) {
    word.split_once('=').map_or((word.into(), None), |(name, it)| (name.into(), Some(it.into())))
}

/// `A=1 B=2`, or the older `A the rest of the line`.
fn pairs(text: &str, escape: char) -> Result<Vec<(String, String)>> {
    let words = words::split(text, escape);
    if words.len() > 1 && !words[0].contains('=') {
        let (name, value) = first_word(text);
        return Ok(vec![(name.into(), value.into())]);
    }
    let pair = |word| match assignment(word) {
        (name, None) => bail!("{name:?} has no value"),
        (name, Some(value)) => Ok((name, value)),
    };
    words.into_iter().map(pair).collect()
}

fn run(line: &Line, flags: &mut Flags, text: &str) -> Result<Run> {
    let mounts = flags.all("mount")?;
    for mount in mounts.iter().filter(|mount| !mount.contains('$')) {
        mount.parse::<MountSpec>()?;
    }
    let has_network = match flags.one("network")?.as_deref() {
        None | Some("default") => true,
        Some("none") => false,
        Some(other) => bail!("--network={other} is not supported"),
    };
    if let Some(other) = flags.one("security")?.filter(|it| it != "sandbox") {
        bail!("--security={other} is not supported");
    }
    let command = match &line.heredocs[..] {
        [] => command(text)?,
        [only] if shell_words(text).len() == 1 => match only.content() {
            text if text.starts_with("#!") => Command::Script { name: only.name.clone(), text },
            text => Command::Shell(text),
        },
        _ => Command::Shell(line.with_bodies(text)),
    };
    Ok(Run { command, mounts, has_network })
}

fn transfer(line: &Line, flags: &mut Flags, text: &str) -> Result<Transfer> {
    let mut words = match line.heredocs.is_empty() {
        true => list(text)?,
        false => shell_words(text),
    };
    let destination =
        words.pop().filter(|it| !words.is_empty() && Heredoc::opened_by(it).is_none());
    let mut heredocs = line.heredocs.iter();
    let source = |word: String| match Heredoc::opened_by(&word).and_then(|_| heredocs.next()) {
        Some(it) => Source::Text { name: it.name.clone(), text: it.content(), expands: it.expands },
        None => Source::Path(word),
    };
    let mut transfer = Transfer {
        is_add: line.keyword() == "ADD",
        sources: words.into_iter().map(source).collect(),
        destination: destination.context("it needs a source and a destination")?,
        owner: flags.one("chown")?,
        mode: flags.one("chmod")?,
        excludes: flags.all("exclude")?,
        link: flags.switch("link")?.unwrap_or_default(),
        ..Transfer::default()
    };
    if transfer.is_add {
        (transfer.checksum, transfer.unpack) = (flags.one("checksum")?, flags.switch("unpack")?);
    } else {
        transfer.from = flags.one("from")?;
        transfer.parents = flags.switch("parents")?.unwrap_or_default();
    }
    Ok(transfer)
}

fn healthcheck(flags: &mut Flags, text: &str) -> Result<Healthcheck> {
    let (kind, text) = first_word(text);
    let test = match (&*kind.to_ascii_uppercase(), json(text)?) {
        ("NONE", _) if text.is_empty() => vec!["NONE".into()],
        ("CMD", Some(argv)) => [vec!["CMD".into()], argv].concat(),
        ("CMD", None) if !text.is_empty() => vec!["CMD-SHELL".into(), text.into()],
        _ => bail!("it needs NONE, or CMD and a command"),
    };
    let mut time = |name| {
        let Some(text) = flags.one(name)? else { return Ok(0) };
        let time =
            humantime::parse_duration(&text).ok().and_then(|it| it.as_nanos().try_into().ok());
        time.with_context(|| format!("--{name}: {text:?} is not a time such as 30s"))
    };
    Ok(Healthcheck {
        test,
        interval: time("interval")?,
        timeout: time("timeout")?,
        start_period: time("start-period")?,
        start_interval: time("start-interval")?,
        retries: flags
            .one("retries")?
            .map_or(Ok(0), |it| it.parse())
            .context("reading --retries")?,
    })
}
