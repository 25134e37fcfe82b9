//! The Helm chart, before a real API server. There is no node, so no pod runs.

use std::path::PathBuf;
use std::process::Command;

use hearth_e2e::{Daemon, Server, output, seal, setting, sh, source, until};
use tempfile::TempDir;

use crate::harness::{assert_fails, is_on_gvisor};

const VALUES: &str = "
endpointDomain: vm.example.com
database: postgres://hearth:secret@127.0.0.1:9/hearth
bucket: {name: hearth, url: 'http://s3.example.com', accessKeyId: key, secretAccessKey: secret}
settings: |
  burst_factor = 2
  [quotas]
  images = 5
";

#[tokio::test]
async fn the_api_server_accepts_the_chart_and_hearth_its_settings() {
    if !is_on_gvisor() {
        return eprintln!("skipped: it involves no engine, and has run with gVisor's tests");
    }
    seal().unwrap();
    let (programs, dir) =
        (PathBuf::from(setting("HEARTH_TEST_KUBERNETES").unwrap()), TempDir::new().unwrap());
    let command = |line: &str| {
        let words = shlex::split(line).unwrap();
        let mut command = Command::new(programs.join(&words[0]));
        command.args(&words[1..]).current_dir(&dir).env_clear().env("HOME", dir.path());
        command
    };
    let run = |line: &str| output(&mut command(line)).map(|it| it.0);
    std::fs::write(dir.path().join("values.yaml"), VALUES).unwrap();
    sh(&format!(
        "cd {:?}; ln -s {:?} chart; openssl genrsa -out accounts.key 2048; echo admin,admin,admin,system:masters >tokens",
        dir.path(),
        source("deploy/chart")
    ))
    .unwrap();
    let _etcd = Daemon::start(&mut command("etcd"), 2379);
    let _api = Daemon::start(
        &mut command(
            "kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates --token-auth-file tokens \
             --advertise-address 192.0.2.1 --bind-address 127.0.0.1 --service-cluster-ip-range 10.0.0.0/24 --allow-privileged \
             --service-account-issuer test --service-account-key-file accounts.key --service-account-signing-key-file accounts.key",
        ),
        6443,
    );
    for line in [
        "set-cluster it --server https://127.0.0.1:6443 --insecure-skip-tls-verify",
        "set-credentials admin --token admin",
        "set-context it --cluster it --user admin",
        "use-context it",
    ] {
        run(&format!("kubectl config {line}")).unwrap();
    }
    until("the API server is ready", async || run("kubectl get --raw /readyz").is_ok()).await;

    assert_fails(run("helm template hearth ./chart"), "endpointDomain");
    for more in ["", "--set existingSecret=own,tlsSecret=wildcard,agent.engine=gvisor"] {
        let rendered =
            run(&format!("helm template hearth ./chart --values values.yaml {more}")).unwrap();
        std::fs::write(dir.path().join("rendered.yaml"), rendered).unwrap();
        run("kubectl apply --dry-run=server --validate=strict --filename rendered.yaml").unwrap();
    }
    let secret = |name: &str, key: &str| {
        run(&format!(
            r#"kubectl get secret {name} --template '{{{{index .data "{key}" | base64decode}}}}'"#
        ))
        .unwrap()
    };
    run("helm install hearth ./chart --values values.yaml").unwrap();
    let token = secret("hearth", "HEARTH_JOIN_TOKEN");
    run("helm upgrade hearth ./chart --values values.yaml --set controlPlane.replicas=3").unwrap();
    assert_eq!(secret("hearth", "HEARTH_JOIN_TOKEN"), token);
    run("kubectl get deployment/hearth-control-plane daemonset/hearth-agent").unwrap();

    let config = dir.path().join("hearth.toml");
    std::fs::write(&config, secret("hearth-settings", "hearth.toml")).unwrap();
    let mut plane = Server::program();
    plane.arg("control-plane").env("HEARTH_CONFIG", config).env("HEARTH_JOIN_TOKEN", token);
    let started = output(plane.env("HEARTH_DATABASE", secret("hearth", "HEARTH_DATABASE")));
    assert_fails(started, "opening the database at 127.0.0.1:9");
}
