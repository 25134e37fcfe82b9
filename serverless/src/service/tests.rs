use hearth_protocol::api::Hook;
use serde_json::json;

use super::*;

const HEAD: &str = "service: shop\nprovider: {name: aws, region: eu-west-1}\n";

fn read_as(yaml: &str, resolved: Option<Value>) -> Result<Block, String> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("serverless.yml");
    std::fs::write(&file, yaml).unwrap();
    let flags = [("config".into(), file.display().to_string())].into();
    let service = Service::read(&Options { flags, resolved, ..Options::default() });
    let block = service.and_then(|mut it| it.block("123456789012".parse()?, None));
    block.map_err(|error| format!("{error:#}"))
}

/// `keys` are the sandbox's, from line 6 on.
fn read(keys: &str, rest: &str) -> Result<Block, String> {
    let keys = keys.replace('\n', "\n    ");
    read_as(&format!("{HEAD}sandboxes:\n  my-app:\n    artifact: .\n    {keys}\n{rest}"), None)
}

fn sandbox(keys: &str, rest: &str) -> Sandbox {
    read(keys, rest).unwrap().sandboxes.remove(0)
}

#[test]
fn a_sandbox_has_the_frameworks_defaults() {
    let it = sandbox("hooks: {port: 80, run: false}\nobservability: false", "");
    assert_eq!((&*it.image.to_string(), it.memory_mib), ("shop-my-app-dev", 2048));
    assert_eq!(it.description, "shop my-app sandbox (Serverless Framework)");
    assert_eq!(it.execution_role, "arn:aws:iam::123456789012:role/shop-dev-MyDashappExecutionRole");
    let logs = it.logs.unwrap();
    assert_eq!((&*logs.group, logs.retention_days), ("/aws/lambda-microvms/shop-my-app-dev", 14));
    assert!(it.hooks.is_none() && it.vpc.is_none() && !it.has_all_capabilities);
}

#[test]
fn any_hook_of_a_microvm_turns_on_ready() {
    let hooks = sandbox("hooks: {ready: false, run: {timeout: 5}, suspend: {}}", "").hooks.unwrap();
    let seconds = |hook| hooks.settings(hook).map(|it| (it.port, it.timeout.as_secs()));
    let expected = [Some((9000, 60)), Some((9000, 5)), Some((9000, 2)), None];
    assert_eq!([Hook::Ready, Hook::Run, Hook::Suspend, Hook::Resume].map(seconds), expected);
    let hooks = sandbox("hooks: {ready: {timeout: 9}, run: true}", "").hooks.unwrap();
    assert_eq!(hooks.settings(Hook::Ready).unwrap().timeout.as_secs(), 9);
}

#[test]
fn references_resolve_to_our_own_resources_or_to_what_is_supplied() {
    let keys = "environment:
  NUMBER: 2.50
  IMAGE: !Ref MyDashappImage
  SUB: !Sub ['${AWS::Region}/${Table.Arn}/${Own}/${!Kept}/${sls:stage}', {Own: !ImportValue shared}]
  PICK: !Select [1, !Split [',', !Join [',', [a, !FindInMap [Sizes, small, name]]]]]
  NONE: !If [IsLive, x, !Ref AWS::NoValue]
vpc: {subnetIds: !Ref Subnets, securityGroupIds: [!Ref Group], protocol: DUALSTACK}
iam: {executionRole: !GetAtt Role.Arn, buildRole: {statements: ['${ssm:/unread}']}}";
    let rest = "functions: {one: {handler: '${ssm:/unread}'}}
custom: {hearth: {references: {Table.Arn: table, shared: import, Subnets: [subnet-1]}}}
resources:
  - Mappings: {Sizes: {small: {name: b}}}
  - Conditions: {IsLive: !Not [!Equals ['${sls:stage}', dev]]}";
    let Block { sandboxes, notices } = read(keys, rest).unwrap();
    let expected = json!({
        "NUMBER": "2.5",
        "IMAGE": "arn:aws:lambda:eu-west-1:123456789012:microvm-image:shop-my-app-dev",
        "SUB": "eu-west-1/table/import/${Kept}/dev",
        "PICK": "b",
    });
    assert_eq!(json!(sandboxes[0].environment), expected);
    let vpc = sandboxes[0].vpc.as_ref().unwrap();
    assert_eq!((&*vpc.subnet_ids[0], vpc.protocol), ("subnet-1", "DualStack"));
    let unapplied =
        "IAM policies, functions, resources, roles that refer to other resources, security groups";
    assert_eq!(notices, [format!("Not applied on Hearth: {unapplied}")]);
}

#[test]
fn the_providers_environment_is_inherited_unless_it_is_overridden() {
    let yaml = "service: a\nprovider: {environment: {A: 1, B: !Ref Table}}\nsandboxes: {b: {artifact: ., environment: {B: 2}}}";
    assert_eq!(
        json!(read_as(yaml, None).unwrap().sandboxes[0].environment),
        json!({ "A": "1", "B": "2" })
    );
}

#[test]
fn a_fault_gives_its_line_its_key_and_its_cure() {
    for (keys, expected) in [
        (
            "memory: 512",
            "6: sandboxes.my-app: unrecognized property 'memory'. Did you mean 'minimumMemory'?",
        ),
        (
            "hooks:\n  Run: true",
            "7: sandboxes.my-app.hooks: unrecognized property 'Run'. Did you mean 'run'?",
        ),
        (
            "minimumMemory: 100",
            "6: sandboxes.my-app.minimumMemory: it must be one of 512, 1024, 2048, 4096, 8192",
        ),
        (
            "hooks: {run: {timeout: 61}}",
            "6: sandboxes.my-app.hooks.run.timeout: it must be a whole number from 1 to 60",
        ),
        (
            "environment:\n  A: !Ref Table",
            "7: sandboxes.my-app.environment.A.Ref: Table is not on Hearth. To supply",
        ),
        ("environment: {A: {b: c}}", "6: sandboxes.my-app.environment.A: it must be text"),
        (
            "environment: {A: !Join [a, ['${self:sandboxes.my-app.environment.A}']]}",
            "6: sandboxes.my-app.environment.A.Fn::Join",
        ),
        ("tags: {a: 'b,c'}", "6: sandboxes.my-app.tags.a: a tag's key may have"),
        (
            "iam: {buildRole: !Sub '${env:UNSET}'}",
            "6: sandboxes.my-app.iam.buildRole.Fn::Sub: ${env:UNSET} has no",
        ),
        ("environment: {A-B: c}", "6: sandboxes.my-app.environment.A-B: a variable's name"),
        (
            "vpc: {securityGroupIds: [sg-1]}",
            "6: sandboxes.my-app.vpc: vpc requires at least one subnetId",
        ),
        (
            "observability: {alarms: {}}",
            "6: sandboxes.my-app.observability.alarms: alarms require \"notify\"",
        ),
        (
            "package: {patterns: ['!(a)']}",
            "6: sandboxes.my-app.package.patterns.0: extended patterns",
        ),
    ] {
        let error = read(keys, "").err().unwrap();
        assert!(error.starts_with(&format!("serverless.yml line {expected}")), "{error}");
    }
    let error = read_as(&format!("{HEAD}sandbox: {{}}"), None).err().unwrap();
    assert_eq!(
        error,
        "serverless.yml line 3: unrecognized property 'sandbox'. Did you mean 'sandboxes'?"
    );
}

#[test]
fn a_mistyped_setting_of_our_own_is_an_error() {
    let error = read("", "custom: {hearth: {stage: [dev]}}").err().unwrap();
    assert!(
        error.ends_with("custom.hearth: unrecognized property 'stage'. Did you mean 'stages'?")
    );
}

#[test]
fn the_validation_mode_decides_about_unknown_keys() {
    let notices = |mode| {
        read("memory: 1", &format!("configValidationMode: {mode}")).map(|it| it.notices.len())
    };
    assert_eq!(["warn", "off", "error"].map(|mode| notices(mode).ok()), [Some(1), Some(0), None]);
}

#[test]
fn what_the_plugin_has_resolved_is_taken_as_it_is_and_keeps_its_lines() {
    let yaml = "service: a\nsandboxes:\n  b:\n    artifact: .\n    environment: ${file(a.js)}";
    let with = |value| json!({ "service": "a", "sandboxes": { "b": { "artifact": ".", "environment": { "A": value } } } });
    assert_eq!(
        read_as(yaml, Some(with(json!("${self:a}")))).unwrap().sandboxes[0].environment["A"],
        "${self:a}"
    );
    let error = read_as(yaml, Some(with(json!([])))).err().unwrap();
    assert_eq!(error, "serverless.yml line 5: sandboxes.b.environment.A: it must be text");
}
