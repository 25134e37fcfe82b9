//! Points Node and OpenSSL at the library in `entropy/`, so that clones draw different keys.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/entropy.so"));
const PRELOAD: &str = include_str!("../../entropy/preload.cjs");
/// In memory, and so in no layer.
const DIR: &str = "/dev/.entropy";
/// With the value `off`, an image is left as it is.
const SWITCH: &str = "HEARTH_ENTROPY";
/// An older OpenSSL would choke on the configuration, so a new one must be in one of these.
const LIBRARY_DIRS: [&str; 6] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/lib",
    "/usr/local/lib",
    "/opt/conda/lib",
];
/// Debian's family, Red Hat's, and Alpine.
const USUAL_CONFIGS: [&str; 3] =
    ["/usr/lib/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf", "/etc/ssl/openssl.cnf"];

pub(crate) fn install(env: &mut BTreeMap<String, String>) -> io::Result<()> {
    if env.get(SWITCH).is_some_and(|it| it == "off") {
        return Ok(());
    }
    let write = |name, content: &[u8]| {
        let path = format!("{DIR}/{name}");
        fs::write(&path, content)?;
        fs::set_permissions(&path, Permissions::from_mode(0o644)).map(|()| path)
    };
    fs::create_dir_all(DIR)?;
    fs::set_permissions(DIR, Permissions::from_mode(0o755))?;
    let (library, preload) =
        (write("entropy.so", LIBRARY)?, write("preload.cjs", PRELOAD.as_bytes())?);
    let options = env.entry("NODE_OPTIONS".into()).or_default();
    *options = format!("--require {preload} {options}").trim_end().into();

    let read = |path| Some((path, fs::read(path).ok()?));
    let own = USUAL_CONFIGS.into_iter().find_map(read);
    let own = own.as_ref().map(|(path, text)| (*path, String::from_utf8_lossy(text)));
    if let Some(config) = configuration(own.as_ref().map(|(path, text)| (*path, &**text)), &library)
        && !env.contains_key("OPENSSL_CONF")
        && LIBRARY_DIRS.iter().any(|dir| Path::new(dir).join("libcrypto.so.3").exists())
    {
        env.insert("OPENSSL_CONF".into(), write("openssl.cnf", config.as_bytes())?);
    }
    Ok(())
}

/// Extends the image's own, given by its path and text. `None` if that has chosen its generator.
fn configuration(own: Option<(&str, &str)>, library: &str) -> Option<String> {
    let setting = |name| {
        let settings = own?.1.lines().filter_map(|line| line.split('#').next()?.split_once('='));
        settings.filter(|it| it.0.trim() == name).map(|it| it.1.trim()).next_back()
    };
    if setting("fips").or(setting("random")).is_some() {
        return None;
    }
    let include = own.map(|(path, _)| format!(".include {path}")).unwrap_or_default();
    let main = setting("openssl_conf").unwrap_or("hearth_main");
    let providers = setting("providers").unwrap_or("hearth_providers");
    // Once any provider is activated, the default one has to be too.
    Some(format!(
        "{include}
        [default]
        openssl_conf = {main}
        config_diagnostics = 0
        [{main}]
        providers = {providers}
        random = hearth_random
        [{providers}]
        default = hearth_default
        hearth = hearth_provider
        [hearth_default]
        activate = 1
        [hearth_provider]
        module = {library}
        activate = 1
        soft_load = 1
        [hearth_random]
        properties = ?provider=hearth
        "
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_images_own_sections_are_extended_and_its_choice_of_generator_stands() {
        let extended = |text| configuration(Some(("/own.cnf", text)), "/library");
        let config = extended("openssl_conf = a # b\r\n[a]\nproviders=c\n# fips = d").unwrap();
        assert!(
            [".include /own.cnf", "[a]", "[c]"].iter().all(|it| config.contains(it)),
            "{config}"
        );
        assert_eq!([extended("fips = d"), extended(" random = e")], [None, None]);
    }
}
