use proptest::prelude::*;

use super::*;

const CLEAN: &str = "# syntax=docker/dockerfile:1\nARG V=1\nFROM scratch AS a\nENV A=1 \\\n  B=2\n\
                     RUN a \\\n  # why\n\n  && b\nCOPY <<-E x /z/\n\ttext\n\tE\nONBUILD RUN <<E\nb\nE\n\
                     WORKDIR /w\nUSER app\nEXPOSE 80\nENTRYPOINT [\"e\"]\nCMD c d\n";

fn actions(text: &str) -> Vec<Action> {
    let stages = parse("Dockerfile", text).unwrap().stages;
    stages.into_iter().flat_map(|stage| stage.steps).map(|step| step.action).collect()
}

#[test]
fn continued_lines_are_joined_without_their_comments() {
    let Action::Run(run) = &actions(CLEAN)[1] else { panic!() };
    assert_eq!(run.command, Command::Shell("a   && b".into()));
}

#[test]
fn crlf_a_bom_and_lower_case_change_nothing() {
    let lower = CLEAN.replace("\nRUN", "\nrun").replace("FROM", "from").replace("AS", "as");
    for variant in [CLEAN.replace('\n', "\r\n"), format!("\u{feff}{CLEAN}"), lower] {
        assert_eq!(actions(&variant), actions(CLEAN), "{variant:?}");
    }
}

#[test]
fn what_cannot_be_built_is_refused_by_name_and_line() {
    for (text, ending) in [
        ("FROM a\n\nCPY a b", "line 3: CPY a b: CPY is not an instruction"),
        ("FROM a\nCOPY --form=x a b", "line 2: COPY --form=x a b: --form is not supported here"),
        ("FROM a\nCOPY a", "it needs a source and a destination"),
        ("FROM a\nRUN --mount=type=ssh x", "mounts of the type ssh are not supported"),
        ("FROM a\nRUN --mount=target=/a,size=1 x", "size is not an option of such a mount"),
        ("FROM a\nRUN --network=host x", "--network=host is not supported"),
        ("FROM a\nRUN --security=insecure x", "--security=insecure is not supported"),
        (
            "FROM a\nRUN <<EOF\nx\n EOF",
            "here-document EOF. That word must stand alone, with no spaces",
        ),
        ("FROM a\nENV A=1 B", "\"B\" has no value"),
        ("FROM a\nSHELL sh -c", "SHELL needs a JSON array"),
        ("FROM a\nCMD [\"a\", 1]", "the array may hold only strings"),
        ("FROM a\nONBUILD FROM b", "FROM cannot follow ONBUILD"),
        (
            "FROM a\nHEALTHCHECK --interval=soon CMD x",
            "--interval: \"soon\" is not a time such as 30s",
        ),
        ("FROM a AS 1st", "has no symbol but - _ and ."),
        ("RUN x", "line 1: RUN x: only ARG may come before the first FROM"),
        ("# nothing", "Dockerfile: it has no FROM"),
        ("# syntax=other/frontend\nFROM a", "line 1: the syntax other/frontend is not supported"),
        ("FROM a\rRUN x\r", "line 1: its lines end in CR alone; save it with LF or CRLF"),
    ] {
        let error = parse("Dockerfile", text).unwrap_err().to_string();
        assert!(error.ends_with(ending), "{error}");
    }
}

proptest! {
    #[test]
    fn any_text_is_read_alike_with_crlf_or_refused_by_line(
        text in r#"((RUN|COPY|ENV|ARG|CMD|ONBUILD ADD) (--mount=|<<)?[a= é"'\[\]<\\#$\n-]{0,12}\n){0,4}"#
    ) {
        let text = format!("FROM scratch\n{text}");
        let read = |text: &str| parse("F", text).map_err(|error| error.to_string());
        prop_assert!(read(&text).err().is_none_or(|error| error.contains("F line ")));
        prop_assert_eq!(read(&text), read(&text.replace('\n', "\r\n")));
    }
}
