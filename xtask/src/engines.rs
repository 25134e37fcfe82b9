//! Readies an engine on this machine, and runs programs where that engine works.

use anyhow::{Result, ensure};

use crate::machine::Machine;
use crate::{nested, tools};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Engine {
    Gvisor,
    Firecracker,
}

pub(crate) const BASES: &str = "debian,python,node";
pub(crate) const PACKAGES: [&str; 9] = [
    "buildah",
    "curl",
    "debian-archive-keyring",
    "e2fsprogs",
    "erofs-utils",
    "iproute2",
    "mmdebstrap",
    "nftables",
    "openssl",
];

impl Engine {
    /// The one asked for, or else both.
    pub(crate) fn chosen(asked: Option<Self>) -> Vec<Self> {
        asked.map_or(vec![Self::Gvisor, Self::Firecracker], |engine| vec![engine])
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Gvisor => "gvisor",
            Self::Firecracker => "firecracker",
        }
    }

    pub(crate) fn is_emulated(self) -> Result<bool> {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo")?;
        let has_kvm = cpuinfo.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
            && std::fs::exists("/dev/kvm")?;
        Ok(self == Self::Firecracker && !has_kvm)
    }

    /// Installs the engine with `bases`. Returns the variables that `e2e` programs need for it.
    pub(crate) fn install(
        self,
        machine: &Machine,
        bases: &str,
        is_nested: bool,
    ) -> Result<Vec<String>> {
        machine.install(&PACKAGES)?;
        let busybox = tools::debian(machine, "busybox", "busybox-static")?.join("usr/bin/busybox");
        let mut words = vec![
            format!("HEARTH_TEST_ENGINE={}", self.name()),
            format!("HEARTH_TEST_BUSYBOX={}", busybox.display()),
            format!("HEARTH_TEST_PYTHON={}", tools::python(machine)?.join("python").display()),
        ];
        words.extend(is_nested.then(|| "HEARTH_TEST_EMULATED=1".into()));
        if self.is_emulated()? {
            let dir = tools::firecracker_for_tests(machine)?;
            words.push(format!("HEARTH_FIRECRACKER_DIR={}", dir.display()));
        }
        let setup =
            [&machine.program("hearth"), "setup", "--engine", self.name(), "--bases", bases];
        machine.as_root(&words).args(setup).run()?;
        Ok(words)
    }

    /// The same, and then runs such programs on it as root, side by side.
    pub(crate) fn run(
        self,
        machine: &Machine,
        bases: &str,
        commands: &[Vec<String>],
    ) -> Result<()> {
        let is_emulated = self.is_emulated()?;
        let words = self.install(machine, bases, is_emulated)?;
        if is_emulated {
            nested::install(machine)?;
        }
        let run = |command: &Vec<String>| {
            let (machine, words) = (Machine::new()?, [&words[..], command].concat());
            let succeeded = match is_emulated {
                true => nested::run(&machine, &machine.sh.current_dir(), &words)? == 0,
                false => machine.as_root(&words).run().is_ok(),
            };
            ensure!(succeeded, "that failed on {}", self.name());
            Ok(())
        };
        std::thread::scope(|threads| {
            let running: Vec<_> =
                commands.iter().map(|command| threads.spawn(|| run(command))).collect();
            running
                .into_iter()
                .try_for_each(|thread| thread.join().expect("running a command does not panic"))
        })
    }
}
