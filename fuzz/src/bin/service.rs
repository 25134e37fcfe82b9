#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    let _ = hearth_serverless::fuzz::service(text, tempfile::tempdir().unwrap().path());
});
