use proptest::prelude::*;
use tempfile::TempDir;

use super::*;

/// The text of the key `it`, in the first of `files`.
fn read(files: &[(&str, &str)]) -> Result<String, String> {
    let dir = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
    let pair = |name: &str, value: &str| (name.to_owned(), value.to_owned());
    let inputs = Inputs {
        options: [pair("stage", "test")].into(),
        parameters: [pair("given", "flag")].into(),
        environment: [pair("SET", "${self:a}"), pair("EMPTY", "")].into(),
        account: None,
    };
    let text = Document::read(&dir.path().join(files[0].0), None, inputs)
        .and_then(|document| document.root().get("it")?.context("null")?.text());
    text.map_err(|error| format!("{error:#}"))
}

fn value(yaml: &str) -> Result<String, String> {
    read(&[("serverless.yml", yaml)])
}

#[test]
fn variables_resolve_with_nesting_and_fallbacks() {
    let rest = "custom: ${file(./more.yml)}\nparams: {default: {a: 1, b: 2}, test: {b: 3}}\n\
        stages: {default: {params: {c: 4}}}\nunread: ${ssm:/secret}";
    let more = "sizes: {test: 512, default: 1024}\nlist: [x, y]\nagain: ${self:custom.list.1}\n\
        hearth: {references: {'cf:other.Out': supplied}}";
    for (template, expected) in [
        ("${self:custom.sizes.${sls:stage}, self:custom.sizes.default}", "512"),
        ("${self:custom.sizes.absent, self:custom.sizes.default}", "1024"),
        ("${self:custom.again}-${ file(more.yml):list.0 }", "y-x"),
        ("${opt:stage}/${opt:region, 'a, }b'}/${aws:region}", "test/a, }b/us-east-1"),
        ("${param:given}${param:a}${param:b}${param:c}", "flag134"),
        ("${env:SET}|${env:EMPTY, 'x'}|${env:UNSET, ''}|${env:UNSET, 5}", "${self:a}|||5"),
        ("${env:COMMON}, ${env:OWN}", "two words, stage"),
        ("${file(absent.yml):a, ${env:UNSET, \"${sls:stage}!\"}}", "test!"),
        ("${strToBool(${env:UNSET, 0})}", "false"),
        ("${cf:other.Out}", "supplied"),
        (
            r"${AWS::Region} ${Bucket.Arn} ${HOME} \${self:a}",
            "${AWS::Region} ${Bucket.Arn} ${HOME} ${self:a}",
        ),
    ] {
        let yaml = format!("it: {template}\n{rest}");
        let dotenv =
            [(".env", "\u{feff}COMMON='two words'\r\nOWN=common\r\n"), (".env.test", "OWN=stage")];
        let files = [("serverless.yml", &*yaml), ("more.yml", more), dotenv[0], dotenv[1]];
        assert_eq!(read(&files).as_deref(), Ok(expected), "{template}");
    }
}

#[test]
fn a_fault_gives_its_file_line_and_key() {
    for (yaml, expected) in [
        ("a: 1\nit: ${env:UNSET}", "line 2: it: ${env:UNSET} has no value"),
        ("it: ${self:a}\na: ${self:b}\nb: x${self:it}", "line 1: it: ${self:a} depends on itself"),
        ("it: x${self:a}\na: [1]", "line 1: it: a variable inside text is null, a list or a map"),
        ("it: ${ssm:/a, 'b'}", "line 1: it: Hearth cannot resolve ${ssm:/a}. To supply"),
        ("it: ${slef:a}", "line 1: it: Hearth cannot resolve ${slef:a}. Did you mean 'self'"),
        ("it: ${env:A, dev}", "line 1: it: the fallback \"dev\" needs quotes"),
        ("it: ${env:A", "line 1: it: a variable has no closing brace"),
        ("a: 1\nb: 2\na: 3\nc: 4", "line 3: the key \"a\" is there twice"),
        ("a: 1\nb: !GetAttr x", "line 2: the tag !GetAttr is unknown. Did you mean 'GetAtt'?"),
        ("a: 1\nb: c: d", "line 2: "),
        ("a: &a [*a]", "line 1: an alias is inside its own anchor"),
    ] {
        let error = value(yaml).unwrap_err();
        assert!(error.starts_with(&format!("serverless.yml {expected}")), "{error}");
    }
}

#[test]
fn anchors_merge_keys_crlf_and_a_bom_read_like_a_clean_file() {
    let yaml = "one: &one {a: 1, b: 1}\ntwo: &two {b: 2, c: 2}\nall:\n  a: 0\n  <<: [*one, *two]\n\
        it: |\n  ${self:all.a}${self:all.b}\n  ${self:all.c}\n";
    for yaml in [yaml.into(), format!("\u{feff}---\r\n{}", yaml.replace('\n', "\r\n"))] {
        assert_eq!(value(&yaml).unwrap(), "01\n2\n");
    }
}

#[test]
fn what_would_explode_is_refused() {
    let levels = |line: &dyn Fn(usize) -> String| (1..40).map(line).collect::<String>();
    let aliases = levels(&|at| format!("a{at}: &a{at} [*a{0}, *a{0}]\n", at - 1));
    assert!(value(&format!("a0: &a0 x\n{aliases}")).unwrap_err().contains("with its aliases"));
    let doubled = levels(&|at| format!("a{at}: ${{self:a{0}}}${{self:a{0}}}\n", at - 1));
    assert!(value(&format!("a0: x\n{doubled}it: ${{self:a39}}")).unwrap_err().contains("1 MiB"));
    assert_eq!(value(&format!("a0: ''\n{doubled}it: ${{self:a39}}")).unwrap(), "");
    assert!(value(&format!("it: {}a", "${self:".repeat(9999))).unwrap_err().contains("nested"));
    assert!(value(&format!("it: {}", "[".repeat(9999))).is_err());
}

proptest! {
    #[test]
    fn no_template_panics(template in r#"(\$\{|self:|env:|file\(|[a.,:)}'"\\ é])*"#) {
        let _ = value(&format!("a: {{a: 1}}\nit: {}", Value::from(template)));
    }

    #[test]
    fn a_quoted_fallback_comes_out_as_it_went_in(text in "[^'$\\\\\\p{C}]*") {
        let template = Value::from(format!("${{env:UNSET, '{text}'}}"));
        prop_assert_eq!(value(&format!("it: {template}")), Ok(text));
    }
}
