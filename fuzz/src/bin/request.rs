#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| hearth_control_plane::fuzz::request(text));
