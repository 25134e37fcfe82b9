//! Reads a Dockerfile into steps. What Hearth cannot build is refused here, by name, before any
//! step runs.

mod words;

use anyhow::{Result, bail, ensure};
use parse_dockerfile::{Command, Flag, Instruction, Source, UnescapedString};

pub(crate) use self::words::Words;
use crate::BuildError;

/// Far above any real file.
const MAX_STEPS: usize = 1000;
/// How much of an instruction an error quotes.
const QUOTED_CHARACTERS: usize = 200;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Dockerfile {
    pub(crate) escape: char,
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Step {
    pub(crate) origin: Origin,
    pub(crate) action: Action,
}

/// Where a step stands in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    line: usize,
    pub(crate) text: String,
}

impl Origin {
    pub(crate) fn failed(&self, cause: anyhow::Error) -> BuildError {
        BuildError::Step { line: self.line, text: self.text.clone(), cause }
    }
}

/// Variables in these are not expanded yet, as their values depend on the steps before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    From(String),
    Run(Vec<String>),
    Copy {
        sources: Vec<String>,
        destination: String,
    },
    Env(String),
    Workdir(String),
    User(String),
    Cmd(Vec<String>),
    Entrypoint(Vec<String>),
    /// `EXPOSE` and `LABEL` describe an image and change nothing in it.
    Describe,
}

pub(crate) fn parse(text: &str) -> Result<Dockerfile, BuildError> {
    let text = text.trim_start_matches('\u{feff}');
    let parsed =
        parse_dockerfile::parse(text).map_err(|error| BuildError::Dockerfile(error.to_string()))?;
    if parsed.instructions.len() > MAX_STEPS {
        return Err(BuildError::Dockerfile(format!("it has more than {MAX_STEPS} instructions")));
    }
    let escape = parsed.parser_directives.escape.map_or('\\', |directive| directive.value.value);

    let mut steps = Vec::new();
    for instruction in &parsed.instructions {
        let (before, from_here) = text.split_at(start_of(instruction));
        let first_line = from_here.lines().next().unwrap_or_default().trim_end();
        let origin = Origin {
            line: 1 + before.matches('\n').count(),
            text: first_line.chars().take(QUOTED_CHARACTERS).collect(),
        };
        let action = action(instruction, escape, steps.is_empty());
        steps.push(Step { action: action.map_err(|cause| origin.failed(cause))?, origin });
    }
    Ok(Dockerfile { escape, steps })
}

fn action(instruction: &Instruction, escape: char, is_first: bool) -> Result<Action> {
    let text = |argument: &UnescapedString| argument.value.to_string();
    Ok(match instruction {
        Instruction::From(from) => {
            ensure!(is_first, "builds of several stages are not supported");
            refuse_flags(&from.options)?;
            Action::From(text(&from.image))
        }
        Instruction::Run(run) => {
            refuse_flags(&run.options)?;
            ensure!(run.here_docs.is_empty(), "here-documents are not supported");
            Action::Run(argv(&run.arguments, escape)?)
        }
        Instruction::Copy(copy) => {
            refuse_flags(&copy.options)?;
            let sources = copy.src.iter().map(|source| match source {
                Source::Path(path) => Ok(text(path)),
                _ => bail!("here-documents are not supported"),
            });
            Action::Copy { sources: sources.collect::<Result<_>>()?, destination: text(&copy.dest) }
        }
        Instruction::Env(env) => Action::Env(text(&env.arguments)),
        Instruction::Workdir(workdir) => Action::Workdir(text(&workdir.arguments)),
        Instruction::User(user) => Action::User(text(&user.arguments)),
        Instruction::Cmd(cmd) => Action::Cmd(argv(&cmd.arguments, escape)?),
        Instruction::Entrypoint(entry) => Action::Entrypoint(argv(&entry.arguments, escape)?),
        Instruction::Expose(_) | Instruction::Label(_) | Instruction::Maintainer(_) => {
            Action::Describe
        }
        _ => bail!("this instruction is not supported"),
    })
}

fn refuse_flags(flags: &[Flag]) -> Result<()> {
    match flags.first() {
        Some(flag) => bail!("--{} is not supported", flag.name.value),
        None => Ok(()),
    }
}

fn argv(command: &Command, escape: char) -> Result<Vec<String>> {
    Ok(match command {
        Command::Exec(words) => words.value.iter().map(|word| word.value.to_string()).collect(),
        Command::Shell(text) => vec!["/bin/sh".into(), "-c".into(), one_line(text.value, escape)],
        _ => bail!("this form of command is not supported"),
    })
}

/// Joins continued lines, dropping the comments and blank lines among them.
fn one_line(text: &str, escape: char) -> String {
    let is_code = |line: &str| !matches!(line.trim_start().chars().next(), None | Some('#'));
    let lines = text.lines().enumerate().filter(|&(index, line)| index == 0 || is_code(line));
    lines.map(|(_, line)| line.trim_end().strip_suffix(escape).unwrap_or(line)).collect()
}

fn start_of(instruction: &Instruction) -> usize {
    let keyword = match instruction {
        Instruction::Add(it) => &it.add,
        Instruction::Arg(it) => &it.arg,
        Instruction::Cmd(it) => &it.cmd,
        Instruction::Copy(it) => &it.copy,
        Instruction::Entrypoint(it) => &it.entrypoint,
        Instruction::Env(it) => &it.env,
        Instruction::Expose(it) => &it.expose,
        Instruction::From(it) => &it.from,
        Instruction::Healthcheck(it) => &it.healthcheck,
        Instruction::Label(it) => &it.label,
        Instruction::Maintainer(it) => &it.maintainer,
        Instruction::Onbuild(it) => &it.onbuild,
        Instruction::Run(it) => &it.run,
        Instruction::Shell(it) => &it.shell,
        Instruction::Stopsignal(it) => &it.stopsignal,
        Instruction::User(it) => &it.user,
        Instruction::Volume(it) => &it.volume,
        Instruction::Workdir(it) => &it.workdir,
        _ => return 0,
    };
    keyword.span.start
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CLEAN: &str = "FROM scratch\nENV A=1 \\\n  B=2\nRUN a \\\n  # why\n\n  && b\nCOPY x y /z/\n\
                         WORKDIR /w\nUSER app\nEXPOSE 80\nENTRYPOINT [\"e\"]\nCMD c d\n";

    fn actions(text: &str) -> Vec<Action> {
        parse(text).unwrap().steps.into_iter().map(|step| step.action).collect()
    }

    #[test]
    fn continued_lines_are_joined_without_their_comments() {
        let shell = ["/bin/sh", "-c", "a   && b"].map(String::from).to_vec();
        assert_eq!(actions(CLEAN)[2], Action::Run(shell));
    }

    #[test]
    fn crlf_a_bom_and_lower_case_change_nothing() {
        let lower = CLEAN.replace("RUN", "run").replace("FROM", "from");
        for variant in [CLEAN.replace('\n', "\r\n"), format!("\u{feff}{CLEAN}"), lower] {
            assert_eq!(actions(&variant), actions(CLEAN), "{variant:?}");
        }
    }

    #[test]
    fn what_cannot_be_built_is_refused_by_name_and_line() {
        for (line, cause) in [
            ("ADD a b", "this instruction is not supported"),
            ("COPY --from=x a b", "--from is not supported"),
            ("FROM scratch", "builds of several stages are not supported"),
        ] {
            let error = parse(&format!("FROM scratch\n\n{line}\n")).unwrap_err().to_string();
            assert!(error.ends_with(&format!("line 3: {line}: {cause}")), "{error}");
        }
    }

    proptest! {
        #[test]
        fn any_text_is_read_or_refused(text in r#"((RUN|COPY|ENV|CMD) [a é"\[\]<\\#$\r\n-]{0,12}\n){0,4}"#) {
            if let Ok(dockerfile) = parse(&format!("FROM scratch\n{text}")) {
                prop_assert_eq!(&dockerfile.steps[0].action, &Action::From("scratch".into()));
            }
        }
    }
}
