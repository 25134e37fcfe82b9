//! Apps that install what they need from a package server in the mock internet.

use std::fs;

use hearth_e2e::Daemon;

use crate::harness::{APP, SMALL_GUESTS, World, fixture, folder, internet, launch_of};

/// Builds and launches `files`, and returns the app's answer.
async fn answer_of(files: &[(&str, &str)]) -> String {
    let (outside, packages, dir) = (internet::connect(), fixture("packages"), folder(files));
    let _server = outside.inside(|| Daemon::web(packages.path()));
    fs::copy(packages.path().join("package-lock.json"), dir.path().join("package-lock.json"))
        .unwrap();
    let world = World::in_this_network(SMALL_GUESTS);
    world.build_with(dir.path(), "--hooks ready=300 --hook-port 8080").unwrap();
    world.launch(launch_of(APP, None)).await.get("/").await.text().await.unwrap()
}

#[tokio::test]
async fn a_python_app_installs_with_pip_and_serves() {
    let dockerfile = r#"
        FROM hearth.internal/python AS packages
        COPY requirements.txt .
        RUN --mount=type=cache,target=/root/.cache/pip pip install --target /packages -r requirements.txt \
            --index-url http://packages.test/simple --trusted-host packages.test

        FROM hearth.internal/python
        COPY --from=packages /packages /app/
        COPY app.py /app/
        USER nobody
        CMD ["python3", "/app/app.py"]
    "#;
    let app = "import greeting, wsgiref.simple_server as web
def app(request, start):
    start('200 OK', [])
    return [greeting.TEXT.encode()]
web.make_server('', 8080, app).serve_forever()";
    let files =
        [("Dockerfile", dockerfile), ("requirements.txt", "greeting==1.0"), ("app.py", app)];
    assert_eq!(answer_of(&files).await, "hello from pip");
}

#[tokio::test]
async fn a_node_app_installs_with_npm_ci_and_serves() {
    let dockerfile = r#"
        FROM hearth.internal/node
        WORKDIR /app
        COPY package*.json ./
        RUN --mount=type=cache,target=/root/.npm npm ci --registry http://packages.test --no-audit
        COPY . .
        CMD ["node", "app.js"]
    "#;
    let app =
        "require('http').createServer((_, answer) => answer.end(require('greeting'))).listen(8080)";
    let package = r#"{ "dependencies": { "greeting": "1.0.0" } }"#;
    let files = [("Dockerfile", dockerfile), ("package.json", package), ("app.js", app)];
    assert_eq!(answer_of(&files).await, "hello from npm");
}
